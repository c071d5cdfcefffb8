package nethttp

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/leakybucket/leakybucket/keyfunc"
)

// framework asks a ServeMux how it will route a request that it has not yet seen.
var framework = &keyfunc.Framework{Route: route, Param: param}

// maxNesting ends the search through muxes that are mounted in one another.
const maxNesting = 8

// patterns appends what the request will match in the mux, and then in each mux
// that is mounted directly within it.
func patterns(r keyfunc.Request, found []string) []string {
	if r.Method == http.MethodConnect {
		return append(found, "") // When it redirects one, the mux gives the client's path as the pattern.
	}
	for mux := r.Native.(*http.ServeMux); mux != nil && len(found) < maxNesting; {
		next, pattern := mux.Handler(r.Request)
		found = append(found, pattern)
		mux, _ = next.(*http.ServeMux)
	}
	return found
}

func route(r keyfunc.Request) string {
	found := patterns(r, make([]string, 0, maxNesting))
	return found[len(found)-1]
}

func param(r keyfunc.Request, name string) string {
	for _, pattern := range slices.Backward(patterns(r, make([]string, 0, maxNesting))) {
		if value, ok := wildcard(pattern, r.URL.EscapedPath(), name); ok {
			return value
		}
	}
	return r.PathValue(name) // An outer mux may have set it.
}

func wildcard(pattern, path, name string) (value string, ok bool) {
	_, pattern, _ = strings.Cut(pattern, "/")
	path = strings.TrimPrefix(path, "/")
	for segment := range strings.SplitSeq(pattern, "/") {
		value, rest, _ := strings.Cut(path, "/")
		if segment == "{"+name+"...}" {
			value = path
		} else if segment != "{"+name+"}" {
			path = rest
			continue
		}
		value, _ = url.PathUnescape(value) // EscapedPath is always well formed.
		return value, true
	}
	return "", false
}
