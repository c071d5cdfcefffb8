package interop_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func unauthorized(status int) bool { return status == http.StatusUnauthorized }

// A gzip writer holds a status back until it knows whether there is a body.
func TestLoginGuardSeesTheStatusBesideGzip(t *testing.T) {
	testapp.EachStore(t, func(t *testing.T, fresh func() bucket.Store) {
		for name, build := range frameworks {
			for _, layers := range [][]string{{"gzip", "limiter"}, {"limiter", "gzip"}} {
				for _, body := range []string{"", "a few words"} {
					status := 0
					h := build(layered{
						layers: layers, timeout: longTimeout,
						policy: testapp.NewPolicy(t, policy.Config{Store: fresh(), Rules: []policy.Rule{
							{Name: "login", Limit: bucket.PerHour(5), Key: keyfunc.IP(), Counts: unauthorized},
						}}),
						handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
							if w.WriteHeader(status); body != "" {
								_, _ = io.WriteString(w, body)
							}
						}),
					})
					got := map[int]int{}
					for _, status = range []int{200, 401} {
						for range 20 {
							w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "POST", "/", nil)
							r.Header.Set("Accept-Encoding", "gzip")
							h.ServeHTTP(w, r)
							got[w.Code]++
						}
					}
					assert.Equal(t, map[int]int{200: 20, 401: 5, 429: 15}, got, "%s, %v, body %q", name, layers, body)
				}
			}
		}
	})
}
