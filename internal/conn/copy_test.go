package conn

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCopyBackGivesWhatTheHandlersRecorded(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /users/{id}/{rest...}", func(_ http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = "198.51.100.1"
		assert.NoError(t, r.ParseForm())
	})
	original := httptest.NewRequestWithContext(t.Context(), "GET", "/users/7/a/b?q=1", nil)
	copied := original.WithContext(context.WithoutCancel(t.Context()))
	mux.ServeHTTP(httptest.NewRecorder(), copied)
	CopyBack(original, copied)
	assert.Equal(t, []string{"GET /users/{id}/{rest...}", "7", "a/b", "1", "198.51.100.1"},
		[]string{original.Pattern, original.PathValue("id"), original.PathValue("rest"), original.Form.Get("q"), original.RemoteAddr})
	assert.Same(t, t.Context(), original.Context())
}
