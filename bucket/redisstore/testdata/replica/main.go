// Command replica is a limiter in a process of its own. Its arguments are the address of
// Redis and a limit. It reads a cost from each line, and prints whether it was admitted.
// The tests also build it against an earlier release.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
)

func main() {
	var limit bucket.Limit
	check(limit.UnmarshalText([]byte(os.Args[2])))
	store, err := redisstore.New(redis.NewClient(&redis.Options{Addr: os.Args[1]}),
		redisstore.WithTimeout(10*time.Second), redisstore.WithOutage(redisstore.FailClosed))
	check(err)
	limiter, err := bucket.New(limit, bucket.WithStore(store, "api"))
	check(err)
	for {
		var cost int
		if _, err := fmt.Scanln(&cost); err != nil {
			return
		}
		d, err := limiter.AllowN(context.Background(), "k", cost)
		check(err)
		fmt.Println(d.Allowed)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
