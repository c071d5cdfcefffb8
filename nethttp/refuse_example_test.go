package nethttp_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/nethttp"
)

func ExampleRefuse() {
	failures, err := bucket.New(bucket.PerHour(1))
	if err != nil {
		log.Fatal(err)
	}
	login := func(w http.ResponseWriter, r *http.Request) {
		account := r.FormValue("account")
		attempt, err := failures.Reserve(r.Context(), account, 1)
		if !attempt.Allowed {
			nethttp.Refuse(w, r, attempt.Decision, err)
			return
		}
		if r.FormValue("password") != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if err := attempt.Settle(r.Context(), 0); err != nil {
			log.Print(err)
		}
	}

	for _, password := range []string{"right", "wrong", "wrong"} {
		w := httptest.NewRecorder()
		login(w, httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/?account=demo&password="+password, nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 401
	// 429
}
