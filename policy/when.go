package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/leakybucket/leakybucket/keyfunc"
)

// Writes is a [Rule.When] for every method but GET, HEAD, OPTIONS and TRACE.
func Writes(r keyfunc.Request) bool {
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	}
	return true
}

// NotPreflight is a [Rule.When] for every request but a CORS preflight.
func NotPreflight(r keyfunc.Request) bool {
	return r.Method != http.MethodOptions || r.Header.Get("Origin") == "" || r.Header.Get("Access-Control-Request-Method") == ""
}

// ExceptPaths returns a [Rule.When] for every request but those for the given paths.
// "/static/*" stands for all that lies under "/static/". A path is exempt only
// as it is written here, so not with a letter escaped. Nor is one that a router could
// read as leading elsewhere. It panics on a bad argument.
func ExceptPaths(paths ...string) func(keyfunc.Request) bool {
	exact, trees := map[string]bool{}, []string(nil)
	for _, p := range paths {
		name, tree := strings.CutSuffix(strings.TrimSpace(p), "*")
		if !clean(name) || strings.ContainsAny(name, "*?{") || tree && !strings.HasSuffix(name, "/") {
			panic(fmt.Sprintf(`policy: ExceptPaths was given %q; each must be a plain path such as "/healthz", or end in "/*"`, p))
		}
		if tree {
			trees = append(trees, name)
		} else {
			exact[name] = true
		}
	}
	return func(r keyfunc.Request) bool {
		sent := cmp.Or(r.URL.RawPath, r.URL.Path)
		listed := exact[sent] || slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(sent, tree) })
		return !listed || !oneReading(r.URL.Path) || strings.Count(sent, "/") != strings.Count(r.URL.Path, "/")
	}
}

// oneReading reports whether a decoded path stays where it is when a proxy or a router
// decodes it again, or drops a ";" and what follows.
func oneReading(p string) bool {
	return clean(p) && !strings.Contains(p, "/..") && !strings.Contains(p, "%")
}

func clean(p string) bool {
	cleaned := path.Clean(p)
	return strings.HasPrefix(p, "/") && !strings.Contains(p, `\`) && (p == cleaned || cleaned != "/" && p == cleaned+"/")
}

// All returns a [Rule.When] that holds if each of conditions does.
func All(conditions ...func(keyfunc.Request) bool) func(keyfunc.Request) bool {
	conditions = slices.Clone(conditions)
	if slices.ContainsFunc(conditions, func(c func(keyfunc.Request) bool) bool { return c == nil }) {
		panic("policy: All was given a nil condition")
	}
	return func(r keyfunc.Request) bool {
		return !slices.ContainsFunc(conditions, func(holds func(keyfunc.Request) bool) bool { return !holds(r) })
	}
}
