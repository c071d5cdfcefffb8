package main

import (
	"context"
	"time"

	failsafe "github.com/failsafe-go/failsafe-go/ratelimiter"
	juju "github.com/juju/ratelimit"
	echomiddleware "github.com/labstack/echo/v4/middleware"
	echo5middleware "github.com/labstack/echo/v5/middleware"
	"github.com/puzpuzpuz/xsync/v4"
	golimiter "github.com/sethvargo/go-limiter"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/leakybucket/leakybucket/bucket"
)

var ctx = context.Background()

// quota is one limit in each library's terms. The leak is slow, so every key stays
// live. The windowed peers get the burst as their count for a day.
type quota struct {
	burst    int
	interval time.Duration
}

var (
	deep    = quota{300_000_000, time.Second} // never fills
	shallow = quota{1, 24 * time.Hour}        // full after one request
)

const window = 24 * time.Hour

// outcomes are the two halves of most comparisons.
var outcomes = []struct {
	name string
	quota
}{{"admitted", deep}, {"refused", shallow}}

func (q quota) ours() bucket.Limit { return bucket.Per(1, q.interval).Burst(q.burst) }

func (q quota) rate() rate.Limit { return rate.Every(q.interval) }

// Peers' stores are closed when the next is built, so that they can be collected.
var lastGoLimiter golimiter.Store

func (q quota) goLimiter() golimiter.Store {
	if lastGoLimiter != nil {
		check(lastGoLimiter.Close(ctx))
	}
	lastGoLimiter = must(memorystore.New(&memorystore.Config{Tokens: uint64(q.burst), Interval: window}))
	return lastGoLimiter
}

// throttled's store is unbounded here, which is its fastest form. Under contention
// it needs more attempts than its default of 10 to answer without an error.
func (q quota) throttled() *throttled.GCRARateLimiterCtx {
	l := must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(0)),
		throttled.RateQuota{MaxRate: throttled.PerDuration(1, q.interval), MaxBurst: q.burst - 1}))
	l.SetMaxCASAttemptsLimit(1 << 30)
	return l
}

func (q quota) ulule() *ulule.Limiter {
	store := ululememory.NewStoreWithOptions(ulule.StoreOptions{Prefix: ulule.DefaultPrefix, CleanUpInterval: window})
	return ulule.New(store, q.ululeRate())
}

func (q quota) ululeRate() ulule.Rate { return ulule.Rate{Period: window, Limit: int64(q.burst)} }

func (q quota) echoStore() *echomiddleware.RateLimiterMemoryStore {
	return echomiddleware.NewRateLimiterMemoryStoreWithConfig(
		echomiddleware.RateLimiterMemoryStoreConfig{Rate: q.rate(), Burst: q.burst, ExpiresIn: window})
}

func (q quota) echo5Store() *echo5middleware.RateLimiterMemoryStore {
	return echo5middleware.NewRateLimiterMemoryStoreWithConfig(
		echo5middleware.RateLimiterMemoryStoreConfig{Rate: float64(q.rate()), Burst: q.burst, ExpiresIn: window})
}

// perKey gives keys to a library that has none, in the fastest way that we know: a map
// that is read without a lock, and that never forgets a key.
type perKey[L any] struct {
	limiters *xsync.Map[string, L]
	build    func() L
}

func newPerKey[L any](build func() L) perKey[L] { return perKey[L]{xsync.NewMap[string, L](), build} }

func (p perKey[L]) get(key string) L {
	l, ok := p.limiters.Load(key)
	if !ok {
		l, _ = p.limiters.LoadOrStore(key, p.build())
	}
	return l
}

// failsafe counts in windows, since its smooth limiter allows no burst.
func (q quota) failsafe() perKey[failsafe.RateLimiter[struct{}]] {
	return newPerKey(failsafe.NewBurstyBuilder[struct{}](uint(q.burst), window).Build)
}

func (q quota) juju() perKey[*juju.Bucket] {
	return newPerKey(func() *juju.Bucket { return juju.NewBucket(q.interval, int64(q.burst)) })
}
