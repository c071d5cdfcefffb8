package echomw_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v4"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/keyfunc"
)

func ExampleLeakyBucket() {
	server := echo.New()
	server.Use(echomw.LeakyBucket(bucket.PerMinute(1), keyfunc.IP()))
	server.GET("/", func(c echo.Context) error { return c.NoContent(http.StatusNoContent) })

	for range 2 {
		w := httptest.NewRecorder()
		server.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil))
		fmt.Printf("%d %q\n", w.Code, w.Header().Get("Retry-After"))
	}
	// Output:
	// 204 ""
	// 429 "60"
}
