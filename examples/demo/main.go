// Command demo starts a gin server, sends one burst each to a refusing, a queueing
// and a two-stage route, and prints what passed when. Then a backend slows down, and
// a quiet client is still served.
//
//	go run ./examples/demo
//	go run ./examples/demo -serve         # stay up for curl
//	go run ./examples/demo -svg modes.svg # also draw the run
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/keyfunc"
)

type mode struct {
	path, code string
	limit      bucket.Limit
}

var modes = []mode{
	{"/refuse", "PerSecond(5).Burst(6)", bucket.PerSecond(5).Burst(6)},
	{"/queue", "PerSecond(5).Queue(5)", bucket.PerSecond(5).Queue(5)},
	{"/two-stage", "PerSecond(5).Burst(3).Queue(3)", bucket.PerSecond(5).Burst(3).Queue(3)},
}

// outcome is one request's fate. Its times count from the start of the burst.
type outcome struct {
	status         int
	retryAfter     string
	sent, answered time.Duration
}

func main() {
	serve := flag.Bool("serve", false, "stay up after the bursts")
	svg := flag.String("svg", "", "draw the run into this file")
	flag.Parse()

	gin.SetMode(gin.ReleaseMode)
	server := httptest.NewServer(router())
	var runs [][]outcome
	for _, m := range modes {
		fmt.Printf("GET %s   bucket.%s\n", m.path, m.code)
		run := burst(server, m.path)
		for _, o := range run {
			fmt.Printf("  sent at %3d ms   %d at %4d ms", o.sent.Milliseconds(), o.status, o.answered.Milliseconds())
			if o.retryAfter != "" {
				fmt.Print("   Retry-After: ", o.retryAfter)
			}
			fmt.Println()
		}
		runs = append(runs, run)
	}
	showSlowBackend()
	if *svg != "" {
		if err := os.WriteFile(*svg, draw(runs), 0o644); err != nil {
			log.Fatal(err)
		}
	}
	if *serve {
		fmt.Printf("Serving until interrupted. Try: curl -i '%s/refuse?n=[1-8]'\n", server.URL)
		select {}
	}
}

func router() http.Handler {
	r := gin.New()
	for _, m := range modes {
		r.GET(m.path, ginmw.LeakyBucket(m.limit, keyfunc.IP()), func(c *gin.Context) { c.String(http.StatusOK, "ok\n") })
	}
	return r
}

// burst sends ten requests, 18 ms apart.
func burst(server *httptest.Server, path string) []outcome {
	outcomes, start := make([]outcome, 10), time.Now()
	var wg sync.WaitGroup
	for i := range outcomes {
		time.Sleep(time.Until(start.Add(time.Duration(i) * 18 * time.Millisecond)))
		wg.Go(func() { outcomes[i] = get(server, path, start) })
	}
	wg.Wait()
	return outcomes
}

// get makes one request, and ends the program if there is no answer.
func get(server *httptest.Server, path string, start time.Time) outcome {
	client, sent := server.Client(), time.Since(start)
	r, err := http.NewRequestWithContext(context.Background(), http.MethodGet, server.URL+path, nil)
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Do(r)
	if err != nil {
		log.Fatal(err)
	}
	_ = resp.Body.Close()
	return outcome{resp.StatusCode, resp.Header.Get("Retry-After"), sent, time.Since(start)}
}
