// Command vendorapi fetches the URLs that it is given, all at once, yet sends each host only
// 10 requests a second. When a host asks one request to wait, the others wait too. With
// -redis, every copy of the program shares that pace and those pauses.
//
//	go run ./examples/hello &
//	go run ./examples/vendorapi http://localhost:8080/{1..5}
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/nethttp"
)

func main() {
	addr := flag.String("redis", "", "share the limit through the Redis server at this address")
	if flag.Parse(); flag.NArg() == 0 {
		log.Fatal("give the URLs to fetch")
	}
	var store bucket.Store // In memory, if it stays nil.
	if *addr != "" {
		var err error
		if store, err = redisstore.New(redis.NewClient(&redis.Options{Addr: *addr})); err != nil {
			log.Fatal(err)
		}
	}
	client, err := newClient(store)
	if err != nil {
		log.Fatal(err)
	}

	log.SetFlags(log.Lmicroseconds)
	var wg sync.WaitGroup
	for _, url := range flag.Args() {
		wg.Go(func() {
			if status, err := fetch(context.Background(), client, url); err != nil {
				log.Print(err)
			} else {
				log.Println(status, url)
			}
		})
	}
	wg.Wait()
}

func newClient(store bucket.Store) (*http.Client, error) {
	transport, err := nethttp.NewTransport(nethttp.TransportConfig{Limit: bucket.PerSecond(10), Store: store, Name: "vendor"})
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: transport, Timeout: time.Minute}, nil
}

func fetch(ctx context.Context, client *http.Client, url string) (status int, err error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := client.Do(r)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}
