package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leakybucket/leakybucket/internal/testenv/traffic"
)

type step = traffic.Step

// contender is one library. Each goroutine gets a step of its own from worker.
type contender struct {
	name   string
	worker func() step
}

func shared(name string, s step) contender { return contender{name, func() step { return s }} }

// work is one row of a table.
type work struct {
	name    string
	keys    []string
	refused bool // what every answer must be, once each key has been seen
	callers int  // 0 means one for each core
}

type timing struct{ ns, allocs float64 }

func comparisonHeader() {
	tableHeader("Work", "Cores", "Ours, ns", "Allocs", "Ratio to the fastest", "Peers, ns")
}

func tableHeader(columns ...string) {
	fmt.Printf("| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

// compare prints a row for one core and for two. The first contender is ours.
func compare(w work, build func() []contender) {
	for _, cores := range []int{1, 2} {
		results, contenders := measure(w, cores, build)
		if results == nil {
			return
		}
		fastest, peers := 0.0, []string{}
		for i, r := range results[1:] {
			if i == 0 || r.ns < fastest {
				fastest = r.ns
			}
			peers = append(peers, fmt.Sprintf("%s %.0f", contenders[i+1].name, r.ns))
		}
		ours := results[0]
		fmt.Printf("| %s | %d | %.1f | %.1f | %.2fx | %s |\n", w.name, cores, ours.ns, ours.allocs, fastest/ours.ns, strings.Join(peers, ", "))
	}
}

// measure runs the contenders in turn, round after round, and returns each one's
// median time on the wall for a step. It returns nil for a row that is filtered out.
func measure(w work, cores int, build func() []contender) ([]timing, []contender) {
	if !strings.Contains(w.name, *only) {
		return nil, nil
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	contenders := build()
	if *profile != "" {
		contenders = contenders[:1]
	}
	orders := make([][]string, max(w.callers, cores))
	if w.callers > 0 {
		orders = orders[:w.callers]
	}
	for i := range orders {
		orders[i] = shuffled(w.keys, uint64(i), 1<<16/len(orders))
	}
	for _, c := range contenders {
		s := c.worker()
		for _, key := range w.keys {
			s(key)
		}
	}
	runs := make([][]timing, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			// Nobody pays for another's garbage. A heap of a million keys takes seconds to
			// collect, and has room for a whole round's.
			if i == 0 || len(w.keys) < 1_000_000 {
				runtime.GC()
			}
			runs[i] = append(runs[i], run(c, orders, w))
		}
	}
	medians := make([]timing, len(contenders))
	for i, r := range runs {
		slices.SortFunc(r, func(a, b timing) int { return int(1e3 * (a.ns - b.ns)) })
		medians[i] = r[len(r)/2]
	}
	return medians, contenders
}

func run(c contender, orders [][]string, w work) timing {
	var before, after runtime.MemStats
	var stop atomic.Bool
	var steps, wrong atomic.Int64
	var wg sync.WaitGroup
	runtime.ReadMemStats(&before)
	start := time.Now()
	for _, order := range orders {
		wg.Go(func() {
			s, i, n := c.worker(), rand.IntN(len(order)), int64(0)
			for ; !stop.Load(); n++ {
				if s(order[i]) == w.refused {
					wrong.Add(1)
				}
				if i++; i == len(order) {
					i = 0
				}
			}
			steps.Add(n)
		})
	}
	time.Sleep(*runTime)
	stop.Store(true)
	wg.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	if wrong.Load() > 0 {
		panic(fmt.Sprintf("%s: %s gave the wrong answer %d times in %d", w.name, c.name, wrong.Load(), steps.Load()))
	}
	n := float64(steps.Load())
	return timing{float64(elapsed) / n, float64(after.Mallocs-before.Mallocs) / n}
}

// addresses and shuffled give the keys of a row.
var addresses, shuffled = traffic.Addresses, traffic.Shuffled
