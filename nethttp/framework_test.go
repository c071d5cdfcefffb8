package nethttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

// actions is a router that picks a handler by the query's "action".
type actions map[string]http.HandlerFunc

func (a actions) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h := a[r.URL.Query().Get("action")]; h != nil {
		h(w, r)
	}
}

func ExampleWithFramework() {
	byAction := &keyfunc.Framework{Route: func(r keyfunc.Request) string {
		if action := r.URL.Query().Get("action"); r.Native.(actions)[action] != nil {
			return action
		}
		return ""
	}}
	ok := func(http.ResponseWriter, *http.Request) {}
	limit := nethttp.Middleware(policy.Must(bucket.PerMinute(1), keyfunc.Route()), nethttp.WithFramework(byAction))
	h := limit(actions{"list": ok, "send": ok})

	for _, action := range []string{"list", "send", "list"} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/?action="+action, nil))
		fmt.Println(action, w.Code)
	}
	// Output:
	// list 200
	// send 200
	// list 429
}
