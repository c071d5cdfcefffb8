package nethttp

import "github.com/leakybucket/leakybucket/keyfunc"

// WithFramework has f tell keys the route and its wildcards, for a router other
// than ServeMux. The Native value of each Request that f gets is the handler that
// the middleware wraps. It takes the place of [WithMux].
func WithFramework(f *keyfunc.Framework) Option { return func(o *options) { o.framework = f } }
