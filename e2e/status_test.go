package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/policy"
)

func TestCountsSeesTheStatusThatTheClientGets(t *testing.T) {
	for what, c := range map[string]struct {
		method  string
		handler http.HandlerFunc
		unknown string // the adapter that cannot tell, or "all"
	}{
		"nothing written": {handler: func(http.ResponseWriter, *http.Request) {}},
		"HEAD":            {method: "HEAD", handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(404) }},
		"a status after the body": {handler: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, io.LimitReader(strings.NewReader("body"), 4))
			w.WriteHeader(500)
		}},
		"a status after an empty copy": {handler: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, io.LimitReader(strings.NewReader(""), 4))
			w.WriteHeader(401)
		}},
		"a status after a flush": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			w.WriteHeader(500)
		}},
		"early hints": {unknown: "echo4", handler: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(103)
			w.WriteHeader(401)
		}},
		"a status by hand, after a hijack": {unknown: "all", handler: func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
				_ = conn.Close()
			}
		}},
		"an upgrade": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(101)
			w.(http.Flusher).Flush()
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_ = conn.Close()
			}
		}},
	} {
		for name, build := range testapp.Adapters {
			synctest.Test(t, func(t *testing.T) {
				var seen []int
				p := testapp.NewPolicy(t, policy.Config{Rules: []policy.Rule{{Limit: hourly, Key: user, Counts: func(status int) bool {
					seen = append(seen, status)
					return true
				}}}})
				server := httptest.NewTestServer(t, build(testapp.App{Policies: []*policy.Policy{p}, Handler: c.handler}))
				server.Config.ErrorLog = log.New(io.Discard, "", 0)
				want := []int{send(t.Context(), server.Client(), c.method, "http://example.com/orders", nil).status}
				if c.unknown == name || c.unknown == "all" {
					want = nil
				}
				synctest.Wait()
				assert.Equal(t, want, seen, "%s, %s", what, name)
			})
		}
	}
}
