package e2e

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

type headers = map[string]string

var (
	hourly   = bucket.PerHour(1)
	user     = keyfunc.Value("user")
	ann, bob = headers{"X-User": "ann"}, headers{"X-User": "bob"}
	perUser  = policy.Rule{Name: "user", Limit: hourly, Key: user}
)

// ask has h answer GET /orders, with no connection.
func ask(t *testing.T, h http.Handler, send headers) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(t.Context(), "GET", "/orders", nil)
	for name, value := range send {
		r.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}
