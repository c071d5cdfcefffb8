package echov5

import (
	"sync/atomic"

	"github.com/labstack/echo/v5"

	"github.com/leakybucket/leakybucket/policy"
)

// refusalError is a refusal that knows whether the error handler rendered it. Echo's
// own does, but labels it plain JSON; an application's may send something else.
type refusalError struct {
	*policy.Refusal
	rendered atomic.Bool
}

func (e *refusalError) MarshalJSON() ([]byte, error) {
	e.rendered.Store(true)
	return e.Refusal.MarshalJSON()
}

func (e *refusalError) Unwrap() []error {
	return []error{e.Refusal, echo.NewHTTPError(e.StatusCode(), e.Error())}
}

func httpError(c *echo.Context, refusal *policy.Refusal) error {
	e := &refusalError{Refusal: refusal}
	if response, err := echo.UnwrapResponse(c.Response()); err == nil {
		response.Before(func() {
			if e.rendered.Load() {
				response.Header().Set("Content-Type", policy.ContentType)
			}
		})
	}
	return e
}
