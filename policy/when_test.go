package policy_test

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestExceptPaths(t *testing.T) {
	applies := policy.All(policy.ExceptPaths("/", " /healthz\n", "/static/*"), policy.NotPreflight)
	for target, want := range map[string]bool{
		"/": false, "/healthz": false, "/healthz?full=1": false, "/static/": false, "/static/a/b.css": false, "/static/a%2Bb": false,
		"/orders": true, "/healthz/x": true, "/healthzx": true, "/static": true, "//healthz": true,
		"/static/../orders": true, "/static/%2e%2e/orders": true, "/static%2Forders": true, "/static/..%5Corders": true,
		"/%68ealthz": true, "/st%61tic/a": true, "/static/..;/x": true, "/static/%252e%252e/x": true, "/static/a%2Fb": true,
		"/static/(shop)/[id].js": false, "/static/a%20b.css": false,
	} {
		assert.Equal(t, want, applies(keyfunc.Request{Request: httptest.NewRequestWithContext(t.Context(), "GET", target, nil)}), target)
	}
	for _, path := range []string{"", "healthz", "/a*", "/*/b", "/users/{id}", "/a/../b"} {
		assert.Panics(t, func() { policy.ExceptPaths(path) }, path)
	}
}
