package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5/middleware"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

func inFlightSection() {
	comparisonHeader()
	compare(work{name: "A cap on concurrency, admitted", keys: addresses(1_000, ":50000")}, func() []contender {
		return []contender{
			serving("leakybucket", oneRule(policy.Rule{Limit: bucket.Unlimited(), Key: keyfunc.Global(), MaxInFlight: 8})(noContent)),
			serving("chi Throttle", middleware.Throttle(8)(noContent)),
		}
	})
	if *only != "" {
		return
	}
	fmt.Println()
	tableHeader("Limit", "Served in time", "Refused", "Timed out", "Share of the admitted that timed out", "Most at once")
	pacing := policy.Rule{Limit: bucket.PerSecond(50).Queue(50), Key: keyfunc.Global()}
	slowBackend("Pacing alone", pacing)
	pacing.MaxInFlight = 8
	slowBackend("With MaxInFlight 8", pacing)
}

func oneRule(rule policy.Rule) func(http.Handler) http.Handler {
	return nethttp.Middleware(must(policy.New(policy.Config{Rules: []policy.Rule{rule}})))
}

// slowBackend sends 200 writes at 40 a second, over sockets, to a pool of 8
// connections. After a second, a write takes 500 ms in place of 50. Clients wait 2 s.
func slowBackend(name string, rule policy.Rule) {
	var running, most, served, refused, timedOut atomic.Int64
	pool, start := make(chan struct{}, 8), time.Now()
	server := httptest.NewServer(oneRule(rule)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		for n, old := running.Add(1), most.Load(); n > old && !most.CompareAndSwap(old, n); {
			old = most.Load()
		}
		defer running.Add(-1)
		pool <- struct{}{}
		defer func() { <-pool }()
		if time.Sleep(50 * time.Millisecond); time.Since(start) > time.Second {
			time.Sleep(450 * time.Millisecond)
		}
	})))
	defer server.Close()
	var wg sync.WaitGroup
	for i := range 200 {
		time.Sleep(time.Until(start.Add(time.Duration(i) * 25 * time.Millisecond)))
		wg.Go(func() {
			patience, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			resp, err := server.Client().Do(must(http.NewRequestWithContext(patience, http.MethodPost, server.URL, nil)))
			if patience.Err() != nil {
				timedOut.Add(1)
				return
			}
			check(err)
			check(resp.Body.Close())
			map[int]*atomic.Int64{http.StatusOK: &served, http.StatusTooManyRequests: &refused}[resp.StatusCode].Add(1)
		})
	}
	wg.Wait()
	fmt.Printf("| %s | %d | %d | %d | %.0f%% | %d |\n", name, served.Load(), refused.Load(), timedOut.Load(),
		100*float64(timedOut.Load())/float64(timedOut.Load()+served.Load()), most.Load())
}
