package adapter

import (
	"net/http"

	"github.com/leakybucket/leakybucket/policy"
)

// EchoContext is the part of echo's context that holds the request.
type EchoContext interface {
	Request() *http.Request
	SetRequest(*http.Request)
}

// RunEcho calls next with r, which is the context's original request or the policy's copy of it.
func RunEcho[C EchoContext](c C, next func(C) error, original, r *http.Request) error {
	if r == original {
		return next(c)
	}
	c.SetRequest(r)
	defer func() {
		if c.Request() == r {
			c.SetRequest(original)
		}
	}()
	return next(c)
}

// OnCommit is the answer of handlers that returned an error, whose status is the
// error handler's to choose. before and status belong to echo's Response.
func OnCommit(before func(func()), status *int) policy.Response {
	return policy.Response{Later: func(report func(int)) { before(func() { report(*status) }) }}
}
