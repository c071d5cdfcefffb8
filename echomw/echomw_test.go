package echomw_test

import (
	"net/http/httptest"
	"testing"

	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestRefusalGoesThroughTheErrorHandler(t *testing.T) {
	e := echo.New()
	e.GET("/", func(echo.Context) error { return nil })
	e.HTTPErrorHandler = func(err error, c echo.Context) {
		var httpError *echo.HTTPError
		var refusal *policy.Refusal
		require.ErrorAs(t, err, &httpError)
		require.ErrorAs(t, err, &refusal)
		require.NoError(t, c.JSON(httpError.Code, refusal.Rules()))
	}
	e.Use(echomw.LeakyBucket(bucket.PerHour(1), keyfunc.IP()))
	r, w := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil), httptest.NewRecorder()
	e.ServeHTTP(httptest.NewRecorder(), r)
	e.ServeHTTP(w, r)
	assert.Equal(t, 429, w.Code)
	assert.JSONEq(t, `["default"]`, w.Body.String())
	assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
	assert.NotEmpty(t, w.Header().Get("Retry-After"))
}

func TestErrorHandlerMayTakeTheMessageForAString(t *testing.T) {
	e := echo.New()
	e.HTTPErrorHandler = func(err error, c echo.Context) {
		he := err.(*echo.HTTPError) //nolint:errorlint // As many applications do.
		require.NoError(t, c.String(he.Code, he.Message.(string)))
		assert.NotContains(t, err.Error(), "{", "its text is fit for a log")
	}
	e.GET("/", func(echo.Context) error { return nil }, echomw.LeakyBucket(bucket.PerHour(1), keyfunc.IP()))
	r, w := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil), httptest.NewRecorder()
	e.ServeHTTP(httptest.NewRecorder(), r)
	e.ServeHTTP(w, r)
	assert.Equal(t, 429, w.Code)
	assert.Equal(t, "Too Many Requests", w.Body.String())
}
