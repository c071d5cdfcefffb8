// Command tenants shares a database's 50 writes a second. A tenant has at most two requests
// in the common queue or beyond it, and the rest wait in its own. So a lone tenant gets the
// whole rate, and its backlog holds up nobody else.
//
//	curl -Z --parallel-immediate -d '' 'localhost:8080/busy/rows?n=[1-50]' localhost:8080/quiet/rows
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

func main() { log.Fatal(http.ListenAndServe("localhost:8080", app())) }

func app() http.Handler {
	p, err := policy.New(policy.Config{Rules: []policy.Rule{
		{Name: "tenant", Limit: bucket.PerSecond(50).Queue(200), Key: keyfunc.Param("tenant"), MaxInFlight: 2},
		{Name: "database", Limit: bucket.PerSecond(50).Queue(200), Key: keyfunc.Global()},
	}})
	if err != nil {
		log.Fatal(err)
	}
	write := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "written for %q\n", r.PathValue("tenant"))
	}
	mux := http.NewServeMux()
	// A real route would first check that the caller belongs to the tenant.
	mux.Handle("POST /{tenant}/rows", nethttp.Middleware(p)(http.HandlerFunc(write)))
	return mux
}
