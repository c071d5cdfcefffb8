package echomw

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/leakybucket/leakybucket/policy"
)

// refusalError is a refusal in the form that echo's error handlers expect. The
// application's own often take outer's Message for a string. Echo's renders that of
// inner instead, since it is an HTTPError too.
type refusalError struct {
	outer, inner echo.HTTPError
	document     document
}

// document is the refusal's body. If it is rendered, it gives the response its media type,
// which echo would call plain JSON. Only an error handler reaches it: Internal is not marshalled.
type document struct {
	refusal *policy.Refusal
	header  http.Header
}

func (d *document) MarshalJSON() ([]byte, error) {
	d.header["Content-Type"] = []string{policy.ContentType}
	return d.refusal.MarshalJSON()
}

// String stands for the document in the error's text.
func (d *document) String() string { return http.StatusText(d.refusal.StatusCode()) }

func httpError(c echo.Context, refusal *policy.Refusal) error {
	status, e := refusal.StatusCode(), &refusalError{document: document{refusal, c.Response().Header()}}
	e.outer.Code, e.outer.Message, e.outer.Internal = status, refusal.Error(), &e.inner
	e.inner.Code, e.inner.Message, e.inner.Internal = status, &e.document, refusal
	return &e.outer
}
