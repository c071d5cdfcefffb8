package bucket_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
)

func ExampleParseLimit() {
	limit, err := bucket.ParseLimit("100 per Minute, burst=20")
	fmt.Println(limit, err)
	// Output: 100/min burst=20 <nil>
}

func ExampleLimiter_Allow() {
	limiter, err := bucket.New(bucket.PerMinute(1).Burst(2))
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		d, _ := limiter.Allow(context.Background(), "account-7")
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 1m0s
}

func ExampleLimiter_Wait() {
	limiter, err := bucket.New(bucket.PerSecond(100).Queue(50))
	if err != nil {
		log.Fatal(err)
	}
	start := time.Now()
	for range 3 {
		if _, err := limiter.Wait(context.Background(), "account-7"); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(time.Since(start) >= 20*time.Millisecond)
	// Output: true
}

func ExampleLimiter_Reserve() {
	ctx := context.Background()
	tokens, err := bucket.New(bucket.PerHour(100))
	if err != nil {
		log.Fatal(err)
	}
	if call, _ := tokens.Reserve(ctx, "account-7", 60); call.Allowed {
		_ = call.Settle(ctx, 20)
	}
	d, _ := tokens.Peek(ctx, "account-7")
	fmt.Println(d.Remaining)
	// Output: 80
}

func ExampleLimit_Strict() {
	limiter, err := bucket.New(bucket.PerHour(2).Strict())
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		d, _ := limiter.Allow(context.Background(), "vendor")
		fmt.Println(d.Allowed, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 0s
	// true 0s
	// false 1h0m0s
}

func ExamplePacer() {
	pacer, err := bucket.NewPacer(bucket.PerSecond(100))
	if err != nil {
		log.Fatal(err)
	}
	first := pacer.Take()
	pacer.Take()
	fmt.Println(pacer.Take().Sub(first) >= 20*time.Millisecond)
	// Output: true
}

func ExampleUnlimited() {
	var plans map[string]bucket.Limit
	err := json.Unmarshal([]byte(`{"free": "1000/month", "staff": "unlimited", "banned": "blocked"}`), &plans)
	fmt.Println(plans["free"], plans["staff"] == bucket.Unlimited(), plans["banned"] == bucket.Blocked(), err)
	// Output: 1000/30day true true <nil>
}

func ExampleMonthly() {
	limiter, err := bucket.New(bucket.Monthly(10_000))
	if err != nil {
		log.Fatal(err)
	}
	d, err := limiter.AllowN(context.Background(), "acme", 2500)
	fmt.Println(d.Remaining, "left, until day", time.Now().Add(d.ResetAfter+time.Second).UTC().Day(), err)
	// Output: 7500 left, until day 1 <nil>
}
