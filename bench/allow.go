package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/internal/testenv/traffic"
)

var keyCounts = []struct {
	name string
	n    int
}{{"1 key", 1}, {"1,000 keys", 1_000}, {"1,000,000 keys", 1_000_000}}

func allowStep(l *bucket.Limiter) step {
	return func(key string) bool {
		d, err := l.Allow(ctx, key)
		return d.Allowed && err == nil
	}
}

func keyedLimiters(q quota) []contender {
	goLimiter, gcra, echo, fixed := q.goLimiter(), q.throttled(), q.echoStore(), q.ulule()
	windows, buckets := q.failsafe(), q.juju()
	return []contender{
		shared("leakybucket", allowStep(must(bucket.New(q.ours())))),
		shared("go-limiter", func(key string) bool {
			_, _, _, ok, err := goLimiter.Take(ctx, key)
			return ok && err == nil
		}),
		shared("throttled", func(key string) bool {
			limited, _, err := gcra.RateLimitCtx(ctx, key, 1)
			return !limited && err == nil
		}),
		shared("echo", func(key string) bool {
			ok, err := echo.Allow(key)
			return ok && err == nil
		}),
		shared("ulule", func(key string) bool {
			state, err := fixed.Get(ctx, key)
			return !state.Reached && err == nil
		}),
		shared("failsafe-go", func(key string) bool { return windows.get(key).TryAcquirePermit() }),
		shared("juju", func(key string) bool { return buckets.get(key).TakeAvailable(1) == 1 }),
	}
}

func allowSection() {
	comparisonHeader()
	for _, keys := range keyCounts {
		for _, o := range outcomes {
			w := work{name: "Allow, " + keys.name + ", " + o.name, keys: addresses(keys.n, ""), refused: o.quota == shallow}
			compare(w, sync.OnceValue(func() []contender { return keyedLimiters(o.quota) }))
		}
	}
}

// takeSection sets a rate that no caller can reach, so nobody waits.
func takeSection() {
	const perSecond, burst = 1_000_000_000, 1_000_000
	comparisonHeader()
	ours := func() contender {
		p := must(bucket.NewPacer(bucket.PerSecond(perSecond).Burst(burst)))
		return shared("leakybucket", func(string) bool { return !p.Take().IsZero() })
	}
	compare(work{name: "Take, no wait", keys: []string{""}}, func() []contender {
		uber, x := ratelimit.New(perSecond, ratelimit.WithSlack(burst-1)), rate.NewLimiter(perSecond, burst)
		return []contender{
			ours(),
			shared("uber", func(string) bool { return !uber.Take().IsZero() }),
			shared("x/time/rate", func(string) bool { return x.Wait(ctx) == nil }),
		}
	})
	base := time.Now()
	if r, _ := measure(work{name: "Take, no wait", keys: []string{""}}, 1, func() []contender {
		return []contender{ours(), shared("clock", func(string) bool { return time.Since(base) >= 0 })}
	}); len(r) == 2 {
		fmt.Printf("\nOn one core, Take is %.2fx one monotonic clock read of %.1f ns.\n", r[0].ns/r[1].ns, r[1].ns)
	}
}

// memorySection makes each key anew, so a library that keeps its text pays for it.
func memorySection() {
	const n = 1_000_000
	tableHeader("Library", "Bytes a key, at 1,000,000 keys")
	counter, now := httprate.NewLocalLimitCounter(window), time.Now().UTC().Truncate(window)
	contenders := append(keyedLimiters(deep), shared("httprate", func(key string) bool { return counter.Increment(key, now) == nil }))
	for _, c := range contenders {
		before, s := traffic.LiveHeap(), c.worker()
		for i := range n {
			s(fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255))
		}
		fmt.Printf("| %s | %.1f |\n", c.name, (traffic.LiveHeap()-before)/n)
	}
	runtime.KeepAlive(contenders)
}
