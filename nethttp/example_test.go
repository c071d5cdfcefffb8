package nethttp_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
)

func ExampleLeakyBucket() {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	server := nethttp.LeakyBucket(bucket.PerMinute(1), keyfunc.IP())(mux)

	for range 2 {
		w := httptest.NewRecorder()
		server.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil))
		fmt.Printf("%d %q\n", w.Code, w.Header().Get("Retry-After"))
	}
	// Output:
	// 204 ""
	// 429 "60"
}

func ExampleNewTransport() {
	transport, err := nethttp.NewTransport(nethttp.TransportConfig{Limit: bucket.PerMinute(1)})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport, Timeout: 10 * time.Second}

	vendor := httptest.NewServer(http.NotFoundHandler())
	defer vendor.Close()
	for range 2 {
		r, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, vendor.URL, nil)
		resp, err := client.Do(r)
		if err == nil {
			_ = resp.Body.Close()
		}
		fmt.Println("would outlast the timeout:", errors.Is(err, bucket.ErrOverflow))
	}
	// Output:
	// would outlast the timeout: false
	// would outlast the timeout: true
}

// A vendor allows 10 requests a second and 1,000 an hour.
func ExampleNewTransport_twoLimits() {
	perSecond, secondErr := nethttp.NewTransport(nethttp.TransportConfig{Limit: bucket.Per(10, 1050*time.Millisecond).Strict()})
	perHour, hourErr := nethttp.NewTransport(nethttp.TransportConfig{Limit: bucket.Per(1000, 63*time.Minute).Strict(), Base: perSecond})
	if err := errors.Join(secondErr, hourErr); err != nil {
		log.Fatal(err)
	}
	http.DefaultClient.Transport = perHour
}
