// Command ownstore keeps a limiter's buckets in a store of its own: a mutex and a
// map. Its test runs the suite that any store must pass.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
)

func main() {
	limiter, err := bucket.New(bucket.PerHour(2).Strict(), bucket.WithStore(newMapStore(), "login"))
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		d, err := limiter.Allow(context.Background(), "alice")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("allowed %t, %d remaining, retry after %v\n", d.Allowed, d.Remaining, d.RetryAfter.Round(time.Minute))
	}
}
