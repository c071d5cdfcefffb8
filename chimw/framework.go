package chimw

import (
	"cmp"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/leakybucket/leakybucket/internal/adapter"
	"github.com/leakybucket/leakybucket/keyfunc"
)

func newFramework() *keyfunc.Framework {
	m := new(mounts)
	return &keyfunc.Framework{Route: m.route, Param: m.param}
}

// mounts remembers which router is mounted where, since chi can only list them all.
type mounts struct {
	routers sync.Map // mount to chi.Routes, or to nil for a route that is no router
}

type mount struct {
	root chi.Routes // always a *chi.Mux, whereas a mounted router may not be comparable
	path string
}

var contexts = sync.Pool{New: func() any { return chi.NewRouteContext() }}

func (m *mounts) route(r keyfunc.Request) string {
	whole := contexts.Get().(*chi.Context)
	defer contexts.Put(whole)
	if !m.finish(r, whole) || len(whole.RoutePatterns) == 0 {
		return ""
	}
	// chi's own RoutePattern differs between versions, and a key's text must not.
	route, last := "", len(whole.RoutePatterns)-1
	for _, pattern := range whole.RoutePatterns[:last] {
		route += strings.TrimRight(pattern, "/*")
	}
	return cmp.Or(strings.TrimSuffix(route+whole.RoutePatterns[last], "/"), "/")
}

func (m *mounts) param(r keyfunc.Request, name string) string {
	whole := contexts.Get().(*chi.Context)
	defer contexts.Put(whole)
	m.finish(r, whole) // After a miss, the wildcards on the way to it still count.
	if n := len(whole.RoutePatterns); name == "*" && n > 0 && !strings.HasSuffix(whole.RoutePatterns[n-1], "*") {
		return "" // Any such wildcard is a mount's, and not the route's.
	}
	if value := whole.URLParam(name); value != "" {
		return adapter.Unescape(r.URL, value)
	}
	return r.PathValue(name) // An outer ServeMux may have set it.
}

// finish copies the routing that chi has done into whole, and does the rest there.
// It reports whether the request matches a route.
func (m *mounts) finish(r keyfunc.Request, whole *chi.Context) bool {
	whole.Reset()
	router, _ := r.Native.(chi.Routes)
	method, path := r.Method, cmp.Or(r.URL.RawPath, r.URL.Path, "/")
	if done := chi.RouteContext(r.Context()); done != nil {
		whole.RoutePatterns = append(whole.RoutePatterns, done.RoutePatterns...)
		whole.URLParams.Keys = append(whole.URLParams.Keys, done.URLParams.Keys...)
		whole.URLParams.Values = append(whole.URLParams.Values, done.URLParams.Values...)
		method, path = cmp.Or(done.RouteMethod, method), cmp.Or(done.RoutePath, path)
		if router == nil {
			router = m.next(done)
			// Under With or Group, the mount has yet to move the rest of the path to RoutePath.
			if rest := done.URLParam("*"); rest != "" {
				path = "/" + rest
			}
		}
	}
	return router == nil || router.Match(whole, method, path)
}

// next returns the router that the patterns so far lead to, or nil if they lead
// to a handler.
func (m *mounts) next(done *chi.Context) chi.Routes {
	patterns := done.RoutePatterns
	if len(patterns) == 0 {
		return done.Routes
	}
	if !strings.HasSuffix(patterns[len(patterns)-1], "*") {
		return nil
	}
	at := mount{done.Routes, strings.Join(patterns, "")}
	known, ok := m.routers.Load(at)
	if !ok {
		router := done.Routes
		for _, pattern := range patterns {
			router = mounted(router, pattern)
		}
		known, _ = m.routers.LoadOrStore(at, router)
	}
	router, _ := known.(chi.Routes)
	return router
}

func mounted(router chi.Routes, pattern string) chi.Routes {
	if router != nil {
		for _, route := range router.Routes() {
			if route.Pattern == pattern {
				return route.SubRoutes
			}
		}
	}
	return nil
}
