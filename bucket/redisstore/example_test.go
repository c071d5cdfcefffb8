package redisstore_test

import (
	"context"
	"log"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

func Example() {
	store, err := redisstore.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
	if err != nil {
		log.Fatal(err)
	}
	p, err := policy.New(policy.Config{Store: store, Rules: []policy.Rule{
		{Name: "api", Limit: bucket.PerSecond(10).Burst(20), Key: keyfunc.IP()},
	}})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.ListenAndServe("localhost:8080", nethttp.Middleware(p)(http.DefaultServeMux)))
}

func ExampleStore_Check() {
	store, err := redisstore.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	// The store works without Redis too, so this need not stop the program.
	if err := store.Check(ctx); err != nil {
		log.Print(err)
	}
}
