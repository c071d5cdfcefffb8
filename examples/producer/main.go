// Command producer paces a plain loop with Take.
package main

import (
	"fmt"
	"log"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
)

func main() {
	pacer, err := bucket.NewPacer(bucket.PerSecond(10_000))
	if err != nil {
		log.Fatal(err)
	}
	start := time.Now()
	for sent := 1; sent <= 10_000; sent++ {
		pacer.Take()
		if sent%2_000 == 0 {
			fmt.Printf("%5d messages after %v\n", sent, time.Since(start).Round(time.Millisecond))
		}
	}
}
