package echomw_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/keyfunc"
)

func TestRoutesAddedAtAnyTimeHaveTheirOwnKeys(t *testing.T) {
	want := map[string]string{
		"GET /users/7": "/users/:id", "POST /first/7": "/first/:id", "GET /admin": "/admin", "GET /admin/files/a": "/admin/files/*",
		"PURGE /cache": "/cache", "GET /direct": "/direct", "GET http://other.example/there": "/there",
		// All the rest are misses.
		"GET /nowhere": "", "GET /users": "", "POST /users/7": "", "OPTIONS /users/7": "", "GET /admin/none": "", "PUT /admin": "",
		"GET /there": "", "POST http://other.example/first/7": "", "GET /admin/teams/1/none": "",
	}
	for _, late := range []bool{false, true} {
		var seen string
		e, ok := echo.New(), func(echo.Context) error { return nil }
		e.Use(echomw.LeakyBucket(bucket.PerHour(100), func(r keyfunc.Request) string {
			seen = r.Route()
			return "k"
		}))
		route := func(request string) string {
			method, target, _ := strings.Cut(request, " ")
			e.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, target, nil))
			return seen
		}
		e.GET("/first/:id", ok)
		admin := e.Group("/admin", func(next echo.HandlerFunc) echo.HandlerFunc { return next }) // It registers catch-alls.
		if late {
			for request := range want {
				assert.Empty(t, route(request), "before %s is added", request)
			}
		}
		e.GET("/users/:id", ok)
		e.POST("/first/:id", ok)
		e.Add("PURGE", "/cache", ok)
		e.Router().Add("GET", "/direct", ok)
		admin.GET("", ok)
		admin.GET("/files/*", ok)
		admin.RouteNotFound("/teams/:id", ok)
		other := e.Host("other.example")
		other.GET("/there", ok)
		other.GET("/first/:id", ok)
		for request, pattern := range want {
			assert.Equal(t, pattern, route(request), "%s, late: %v", request, late)
		}
	}
}
