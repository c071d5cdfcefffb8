package main

import (
	"os"
	"runtime"
	"time"

	"github.com/leakybucket/leakybucket/internal/testenv/traffic"
)

// usage is what the process holds.
type usage struct {
	goroutines, descriptors int
	bytes                   float64
}

// footprint lets the process settle, and then measures it.
func footprint() usage {
	time.Sleep(100 * time.Millisecond)
	heap := traffic.LiveHeap()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return usage{runtime.NumGoroutine(), len(must(os.ReadDir("/dev/fd"))), heap + float64(m.StackInuse)}
}
