// Command hello gives each address three requests at once, and then one every six seconds.
//
//	curl -i 'localhost:8080/?n=[1-4]'
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
)

func main() { log.Fatal(http.ListenAndServe("localhost:8080", app())) }

func app() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	return nethttp.LeakyBucket(bucket.PerMinute(10).Burst(3), keyfunc.IP())(mux)
}
