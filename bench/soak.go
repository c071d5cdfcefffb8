package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/internal/testenv"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

var soakTime = flag.Duration("soak", 3*time.Minute, "length of the soak")

const (
	soakRate     = 500 // writes a second, over all replicas
	soakReplicas = 2
)

type tally struct {
	sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string) {
	t.Lock()
	defer t.Unlock()
	t.counts[what]++
}

// soakSection runs reads, shaped writes and clients that hang up against two
// replicas, with Redis stopped for three seconds half-way. It panics unless the
// counts agree and everything is given back.
func soakSection() {
	logging.Disable()
	soak(2 * time.Second) // The runtime's and the libraries' one-off allocations are no leak.
	before := footprint()
	counts, elapsed, outage := soak(*soakTime)
	time.Sleep(2 * time.Second)
	after := footprint()

	// The replicas keep the rate through the outage. They come back a moment apart,
	// and to an empty Redis, which half a second's worth allows for.
	most := soakRate * (elapsed.Seconds() + 0.5)
	fmt.Printf("%v\n\n%d writes in %v, with an outage of %v: %.1f%% of the rate, against a bound of %.0f.\n",
		counts, counts["handled POST"], elapsed.Round(time.Second), outage.Round(100*time.Millisecond),
		100*float64(counts["handled POST"])/elapsed.Seconds()/soakRate, most)
	fmt.Printf("Goroutines %d to %d, descriptors %d to %d, heap and stacks %+.0f KB.\n",
		before.goroutines, after.goroutines, before.descriptors, after.descriptors, (after.bytes-before.bytes)/1e3)

	handled := counts["handled GET"] + counts["handled POST"]
	for problem, found := range map[string]bool{
		"too many writes":                    float64(counts["handled POST"]) > most,
		"too few writes":                     float64(counts["handled POST"]) < 0.95*soakRate*elapsed.Seconds(),
		"events and handlers disagree":       handled != counts["user admitted"],
		"clients and handlers disagree":      counts["status 200"] > handled || counts["status 200"]+counts["hung up"] < handled,
		"a client met an error":              counts["error"]+counts["status 503"] > 0,
		"the outage went unnoticed":          counts["fault"] == 0,
		"requests are still waiting":         counts["left waiting"] > 0,
		"goroutines or descriptors are left": after.goroutines > before.goroutines || after.descriptors > before.descriptors,
		"over a megabyte of memory is left":  after.bytes > before.bytes+1e6,
	} {
		if found {
			panic("soak: " + problem)
		}
	}
}

func soak(length time.Duration) (counts map[string]int, elapsed, outage time.Duration) {
	t := &tally{counts: map[string]int{}}
	var firstFault, lastFault time.Time
	observe := func(e policy.Event) {
		if t.add(e.Rule + " " + string(e.Outcome)); e.Fault != nil {
			t.add("fault")
			t.Lock()
			defer t.Unlock()
			if lastFault = time.Now(); firstFault.IsZero() {
				firstFault = lastFault
			}
		}
	}
	withRedis(func(redisServer *testenv.Process, client *redis.Client) {
		var urls []string
		for range soakReplicas {
			p := must(policy.New(policy.Config{Store: must(redisstore.New(client)), Observer: observe, Rules: []policy.Rule{
				{Name: "user", Limit: bucket.PerSecond(20), Key: keyfunc.Header("User")},
				{Name: "writes", Limit: bucket.PerSecond(soakRate).Queue(40), Key: keyfunc.Global(), When: policy.Writes},
			}}))
			server := httptest.NewServer(nethttp.Middleware(p)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				t.add("handled " + r.Method)
			})))
			defer func() {
				server.Close()
				t.counts["left waiting"] += p.Waiting()
			}()
			urls = append(urls, server.URL)
		}

		start := time.Now()
		var wg sync.WaitGroup
		for range 64 {
			wg.Go(func() {
				client := &http.Client{Transport: &http.Transport{}}
				defer client.CloseIdleConnections()
				for time.Since(start) < length {
					t.add(soakRequest(client, urls[rand.IntN(len(urls))]))
					time.Sleep(10 * time.Millisecond)
				}
			})
		}
		if length > 10*time.Second {
			time.Sleep(length / 2)
			redisServer.Stop()
			time.Sleep(3 * time.Second)
			check(redisServer.Start())
		}
		wg.Wait()
		elapsed = time.Since(start)
	})
	return t.counts, elapsed, lastFault.Sub(firstFault)
}

func soakRequest(client *http.Client, url string) string {
	request, cancel := context.WithCancel(ctx)
	defer cancel()
	if rand.IntN(10) == 0 {
		defer time.AfterFunc(rand.N(50*time.Millisecond), cancel).Stop()
	}
	method, body := http.MethodGet, ""
	if rand.IntN(2) == 0 {
		method, body = http.MethodPost, "{}"
	}
	r := must(http.NewRequestWithContext(request, method, url, strings.NewReader(body)))
	r.Header.Set("User", strconv.Itoa(rand.IntN(1+rand.IntN(500)))) // Low numbers are heavy users.
	resp, err := client.Do(r)
	if err != nil && request.Err() != nil {
		return "hung up"
	} else if err != nil {
		return "error"
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	_ = resp.Body.Close()
	return "status " + strconv.Itoa(resp.StatusCode)
}
