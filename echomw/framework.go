package echomw

import (
	"reflect"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/leakybucket/leakybucket/internal/adapter"
	"github.com/leakybucket/leakybucket/keyfunc"
)

func newFramework() *keyfunc.Framework {
	return &keyfunc.Framework{Value: value, Route: new(routes).route, Param: param}
}

// routes holds each router's routes as they stood at its first request, which
// spares most requests a second routing.
type routes struct {
	known sync.Map // *echo.Router to map[route]bool
}

type route struct{ method, path string }

func value(r keyfunc.Request, key any) any {
	if name, ok := key.(string); ok {
		return r.Native.(echo.Context).Get(name)
	}
	return nil
}

func param(r keyfunc.Request, name string) string {
	return adapter.Unescape(r.URL, r.Native.(echo.Context).Param(name))
}

// route tells a match from a miss, after which echo leaves a nearby pattern or a
// group's catch-all in the context.
func (rs *routes) route(r keyfunc.Request) string {
	c := r.Native.(echo.Context)
	router, ok := c.Echo().Routers()[r.Host]
	if !ok {
		router = c.Echo().Router()
	}
	known, ok := rs.known.Load(router)
	if !ok {
		known, _ = rs.known.LoadOrStore(router, registered(router))
	}
	if known.(map[route]bool)[route{r.Method, c.Path()}] || matched(c, router) {
		return c.Path()
	}
	return ""
}

func registered(router *echo.Router) map[route]bool {
	set := map[route]bool{}
	for _, r := range router.Routes() {
		set[route{r.Method, r.Path}] = true
	}
	return set
}

// matched routes the request again with a method that no route has. If that leads
// to the same handler, the request had missed too.
func matched(c echo.Context, router *echo.Router) bool {
	if c.Path() == "" || c.Get(echo.ContextKeyHeaderAllow) != nil { // The path is known, but not the method.
		return false
	}
	miss := c.Echo().NewContext(nil, nil)
	router.Find("no method", echo.GetPath(c.Request()), miss)
	// Echo wraps all handlers in one function, so their code is the same. Values
	// are equal only if they hold the same closure.
	return reflect.ValueOf(c.Handler()) != reflect.ValueOf(miss.Handler())
}
