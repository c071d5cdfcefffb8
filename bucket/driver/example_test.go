package driver_test

import (
	"fmt"
	"log"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/driver"
)

// A waiter gives up its slot, and the next arrival gets it.
func ExampleState() {
	spec, err := bucket.PerSecond(1).Queue(2).Spec()
	if err != nil {
		log.Fatal(err)
	}
	var state driver.State
	now := time.Now().UnixNano()
	ask := func() driver.Charge {
		c := driver.Charge{Spec: spec, Cost: 1, MaxWait: time.Minute}
		state.Take(&c, now)
		fmt.Println(c.Allowed, c.Delay, c.RetryAfter)
		return c
	}
	ask()
	waiter := ask()
	ask()
	ask()
	state.Adjust(&driver.AppendRefunds(nil, waiter)[0], now)
	ask()
	// Output:
	// true 0s 0s
	// true 1s 0s
	// true 2s 0s
	// false 0s 1s
	// true 1s 0s
}
