package echov5_test

import (
	"net/http/httptest"
	"testing"

	"github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/echomw/echov5"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestRefusalGoesThroughTheErrorHandler(t *testing.T) {
	e := echo.New()
	e.GET("/", func(*echo.Context) error { return nil })
	e.HTTPErrorHandler = func(c *echo.Context, err error) {
		var httpError *echo.HTTPError
		var refusal *policy.Refusal
		require.ErrorAs(t, err, &httpError)
		require.ErrorAs(t, err, &refusal)
		require.NoError(t, c.JSON(httpError.Code, refusal.Rules()))
	}
	e.Use(echov5.LeakyBucket(bucket.PerHour(1), keyfunc.IP()))
	r, w := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil), httptest.NewRecorder()
	e.ServeHTTP(httptest.NewRecorder(), r)
	e.ServeHTTP(w, r)
	assert.Equal(t, 429, w.Code)
	assert.JSONEq(t, `["default"]`, w.Body.String())
	assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
	assert.NotEmpty(t, w.Header().Get("Retry-After"))
}
