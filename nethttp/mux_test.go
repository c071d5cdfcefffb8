package nethttp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

func TestKeysSeeWhatTheMuxWill(t *testing.T) {
	var seen []string
	look := func(r keyfunc.Request) string {
		seen = append(seen, r.Route()+"|"+r.Param("id")+"|"+r.Param("rest"))
		return "k"
	}
	p := policy.Must(bucket.PerHour(100), look)
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET /a/{id}", "example.com/b/{id}/c/{rest...}", "/d/{id}/{$}"} {
		mux.Handle(pattern, nethttp.Middleware(p)(http.NotFoundHandler()))
	}
	between := http.HandlerFunc(mux.ServeHTTP)
	for _, h := range []http.Handler{nethttp.Middleware(p)(mux), nethttp.Middleware(p, nethttp.WithMux(mux))(between)} {
		for path, want := range map[string]string{
			"/a/x%2Fy":     "GET /a/{id}|x/y|",
			"/b/1/c/2/%33": "example.com/b/{id}/c/{rest...}|1|2/3",
			"/d/7/":        "/d/{id}/{$}|7|",
		} {
			seen = nil
			h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "GET", path, nil))
			assert.Equal(t, []string{want, want}, seen, "around the mux, then inside it")
		}
		seen = nil
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "CONNECT", "/d/7", nil))
		assert.Equal(t, []string{"||"}, seen, "a redirect does not make the path a key")
	}
}

func TestKeysSeeIntoAMountedMux(t *testing.T) {
	var seen string
	p := policy.Must(bucket.PerHour(100), func(r keyfunc.Request) string {
		seen = r.Route() + "|" + r.Param("org") + "|" + r.Param("id")
		return "k"
	})
	outer, inner := http.NewServeMux(), http.NewServeMux()
	outer.Handle("/orgs/{org}/", inner)
	inner.Handle("GET /orgs/{name}/users/{id}", http.NotFoundHandler())
	inner.Handle("GET /orgs/{name}/bills", http.NotFoundHandler())
	for path, want := range map[string]string{
		"/orgs/a/users/7": "GET /orgs/{name}/users/{id}|a|7",
		"/orgs/a/bills":   "GET /orgs/{name}/bills|a|",
		"/orgs/a/none":    "|a|",
	} {
		nethttp.Middleware(p)(outer).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "GET", path, nil))
		assert.Equal(t, want, seen)
	}
}
