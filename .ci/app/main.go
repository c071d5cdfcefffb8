// Command app limits a request in gin and in echo, and fails unless the second is refused.
package main

import (
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
	"github.com/leakybucket/leakybucket/policy/prommetrics"
)

func main() {
	gin.SetMode(gin.ReleaseMode)
	r, e := gin.New(), echo.New()
	metrics := prommetrics.New()
	prometheus.MustRegister(metrics)
	p, err := policy.New(policy.Config{Observer: metrics.Observe, Rules: []policy.Rule{
		{Name: "api", Limit: bucket.PerHour(1), Key: keyfunc.IP()},
	}})
	if err != nil {
		log.Fatal(err)
	}
	r.Use(ginmw.Middleware(p))
	e.Use(echomw.LeakyBucket(bucket.PerHour(1), keyfunc.IP()))
	r.GET("/", gin.WrapH(promhttp.Handler()))
	e.GET("/", echo.WrapHandler(promhttp.Handler()))

	for _, server := range []http.Handler{r, e} {
		for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
			w := httptest.NewRecorder()
			server.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			if w.Code != want {
				log.Fatalf("%T answered %d, not %d", server, w.Code, want)
			}
		}
	}
}
