package keyfunc_test

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/keyfunc"
)

func TestPath(t *testing.T) {
	key := func(target string) string {
		return keyfunc.Path()(keyfunc.Request{Request: httptest.NewRequestWithContext(t.Context(), "GET", target, nil)})
	}
	for _, target := range []string{"/a/b/", "//a//b", "/%61/b", "/a/./c/../b", "/../a/b", "/a/b?c=d"} {
		assert.Equal(t, key("/a/b"), key(target), target)
	}
	assert.NotEqual(t, key("/a/b"), key("/a/B"))
	assert.Equal(t, key("/"), key("http://example.com"))
}

func TestARouteThatCannotBeSeenIsReportedOnce(t *testing.T) {
	for _, pattern := range []string{"", "/api/*"} {
		for _, key := range []keyfunc.Func{keyfunc.Route(), keyfunc.Param("id")} {
			log, r := captureLog(t), request("")
			r.Pattern = pattern
			key(r)
			key(r)
			oneLine(t, log, "level=ERROR", "chimw", "WithFramework")
		}
	}
}
