package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func showSlowBackend() {
	fmt.Println("\nA backend with four connections slows from 20 ms to 200 ms. One client sends 30 requests, then a quiet one sends 1.")
	for _, c := range []struct {
		code        string
		maxInFlight int
	}{{"bucket.PerSecond(50).Queue(50) for each client", 0}, {"The same, with MaxInFlight: 2", 2}} {
		s := slowDown(httptest.NewServer, c.maxInFlight)
		fmt.Println(c.code)
		fmt.Printf("  backend   %d requests at once\n", s.mostAtOnce)
		fmt.Printf("  busy      %d served, %d refused\n", s.busy[http.StatusOK], s.busy[http.StatusTooManyRequests])
		fmt.Printf("  quiet     %d after %d ms\n", s.quiet.status, (s.quiet.answered - s.quiet.sent).Milliseconds())
	}
}

// slowdown is what a busy and a quiet client got from a slow backend.
type slowdown struct {
	mostAtOnce int
	busy       map[int]int // by status
	quiet      outcome
}

func slowDown(newServer func(http.Handler) *httptest.Server, maxInFlight int) slowdown {
	p, err := policy.New(policy.Config{Rules: []policy.Rule{
		{Name: "client", Limit: bucket.PerSecond(50).Queue(50), Key: keyfunc.Param("client"), MaxInFlight: maxInFlight},
	}})
	if err != nil {
		log.Fatal(err)
	}
	b := &backend{connections: make(chan struct{}, 4)}
	r := gin.New()
	r.GET("/:client", ginmw.Middleware(p), b.serve)
	server := newServer(r)
	defer server.Close()

	const flood = 30
	start, statuses := time.Now(), make(chan int, flood)
	for range flood {
		go func() { statuses <- get(server, "/busy", start).status }()
	}
	time.Sleep(600 * time.Millisecond)
	s := slowdown{quiet: get(server, "/quiet", start), busy: map[int]int{}}
	for range flood {
		s.busy[<-statuses]++
	}
	s.mostAtOnce = b.count(0)
	return s
}

// backend makes each request wait for a connection, and then takes 200 ms over it.
type backend struct {
	connections chan struct{}

	mu        sync.Mutex
	now, most int
}

func (b *backend) serve(*gin.Context) {
	b.count(1)
	defer b.count(-1)
	b.connections <- struct{}{}
	time.Sleep(200 * time.Millisecond)
	<-b.connections
}

// count adds n to the requests inside, and returns the most that there have been.
func (b *backend) count(n int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.now += n
	b.most = max(b.most, b.now)
	return b.most
}
