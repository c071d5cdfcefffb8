package keyfunc

import (
	"log/slog"
	"path"
	"strconv"
	"strings"
)

// Route keys by the route's pattern, never the raw path. Requests that match no
// route share one key.
func Route() Func {
	var blind warning
	return func(r Request) string {
		route := r.Route()
		if route == "" && r.described() {
			return ""
		}
		checkRouted(r, &blind, "Route")
		return "route:" + route
	}
}

// Param keys by a wildcard in the route. The client chooses its value.
func Param(name string) Func {
	must(name != "", "Param needs a name")
	source := "param:" + strconv.Quote(name)
	var blind warning
	return func(r Request) string {
		value := r.Param(name)
		if value == "" {
			checkRouted(r, &blind, "Param")
		}
		return from(source, value)
	}
}

// Path keys by the URL's path, decoded and cleaned, so that "/a/", "//a" and "/%61"
// are all "/a". A client can invent paths, so prefer [Route].
func Path() Func {
	return func(r Request) string {
		if r.URL.Path == "" && r.described() {
			return ""
		}
		return "path:" + path.Clean("/"+strings.TrimPrefix(r.URL.Path, "/"))
	}
}

// checkRouted logs if no router can be asked, and none has finished with r. chi leaves
// a pattern that ends in "/*" on its way into a sub-router.
func checkRouted(r Request, w *warning, caller string) {
	if r.Framework == nil && (r.Pattern == "" || strings.HasSuffix(r.Pattern, "/*")) && !r.described() && w.due() {
		slog.Error("leakybucket: keyfunc." + caller + " cannot see the route, so different routes share one bucket; " +
			"use chimw with chi, nethttp.WithMux with a ServeMux, and nethttp.WithFramework with another router; or key by keyfunc.Path")
	}
}
