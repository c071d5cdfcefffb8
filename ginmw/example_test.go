package ginmw_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/keyfunc"
)

func ExampleLeakyBucket() {
	gin.SetMode(gin.ReleaseMode)
	server := gin.New()
	server.Use(ginmw.LeakyBucket(bucket.PerMinute(1), keyfunc.IP()))
	server.GET("/", func(c *gin.Context) { c.Status(http.StatusNoContent) })

	for range 2 {
		w := httptest.NewRecorder()
		server.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil))
		fmt.Printf("%d %q\n", w.Code, w.Header().Get("Retry-After"))
	}
	// Output:
	// 204 ""
	// 429 "60"
}
