package keyfunc

import (
	"net/http"

	"github.com/golang-jwt/jwt/v5"
)

// Request is a request together with what its framework knows about it. With
// only the *http.Request set, it reads the context and [http.ServeMux]'s results.
type Request struct {
	*http.Request
	// Framework and Native are set by the adapter. Native is the *gin.Context,
	// echo's context, or the http.Handler that has yet to route the request. In the
	// request that a policy.Caller describes, it is the Caller's Claims.
	Framework *Framework
	Native    any
}

// Framework says what a router knows about a Request. Each adapter has one, and
// nethttp.WithFramework takes yours. A nil field leaves the answer to net/http.
// It is not an interface, so that a Request is four words and stays in registers.
type Framework struct {
	Value func(r Request, key any) any
	Route func(r Request) string
	Param func(r Request, name string) string
}

// Value returns what earlier middleware stored under key, in the framework's
// context or else in the request's.
func (r Request) Value(key any) any {
	if r.Framework != nil && r.Framework.Value != nil {
		if v := r.Framework.Value(r, key); v != nil {
			return v
		}
	}
	return r.Context().Value(key)
}

// Route returns the pattern that the request matches, or "" if there is none.
func (r Request) Route() string {
	if r.Framework != nil && r.Framework.Route != nil {
		return r.Framework.Route(r)
	}
	return r.Pattern
}

// Param returns the value of a wildcard in the route.
func (r Request) Param(name string) string {
	if r.Framework != nil && r.Framework.Param != nil {
		return r.Framework.Param(r, name)
	}
	return r.PathValue(name)
}

// described reports whether r is what a policy.Caller describes. A key function gives
// no key if the part that it reads was left out of that.
func (r Request) described() bool {
	_, ok := r.Native.(jwt.MapClaims)
	return ok
}
