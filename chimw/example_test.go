package chimw_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/go-chi/chi/v5"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/chimw"
	"github.com/leakybucket/leakybucket/keyfunc"
)

func ExampleLeakyBucket() {
	r := chi.NewRouter()
	r.Use(chimw.LeakyBucket(bucket.PerMinute(1), keyfunc.Join(keyfunc.Route(), keyfunc.IP())))
	r.Get("/users/{id}", func(http.ResponseWriter, *http.Request) {})
	r.Get("/orders", func(http.ResponseWriter, *http.Request) {})

	for _, path := range []string{"/users/1", "/orders", "/users/2"} {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, nil))
		fmt.Println(path, w.Code)
	}
	// Output:
	// /users/1 200
	// /orders 200
	// /users/2 429
}
