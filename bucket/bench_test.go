package bucket_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/internal/testenv/traffic"
)

// deep never fills, and leaks so slowly that every key stays live.
var deep = bucket.PerSecond(1).Burst(300_000_000)

func allowing(l *bucket.Limiter) func() traffic.Step {
	return func() traffic.Step {
		return func(key string) bool {
			d, err := l.Allow(context.Background(), key)
			return d.Allowed && err == nil
		}
	}
}

func BenchmarkAllow(b *testing.B) {
	for _, n := range []int{1_000, 1_000_000} {
		keys := traffic.Addresses(n, "")
		for _, c := range []struct {
			name  string
			limit bucket.Limit
		}{{"plain", deep}, {"quota", bucket.Monthly(300_000_000)}} {
			b.Run(fmt.Sprintf("keys=%d/limit=%s", n, c.name), func(b *testing.B) {
				l := newLimiter(b, c.limit)
				before := traffic.LiveHeap()
				traffic.Run(b, keys, true, allowing(l))
				b.ReportMetric((traffic.LiveHeap()-before)/float64(n), "B/key")
				runtime.KeepAlive(l)
			})
		}
	}
}

// The periods are short enough that no admitted key fills its log.
func BenchmarkAllowStrict(b *testing.B) {
	for _, c := range []struct {
		keys     int
		limit    bucket.Limit
		admitted bool
	}{
		{1_000, bucket.Per(10_000, 10*time.Millisecond), true},
		{1_000, bucket.PerHour(1), false},
		{100_000, bucket.Per(10_000, 100*time.Millisecond), true},
		{100_000, bucket.PerHour(1), false},
	} {
		b.Run(fmt.Sprintf("keys=%d/admitted=%t", c.keys, c.admitted), func(b *testing.B) {
			traffic.Run(b, traffic.Addresses(c.keys, ""), c.admitted, allowing(newLimiter(b, c.limit.Strict())))
		})
	}
}

func BenchmarkAllowN(b *testing.B) {
	l := newLimiter(b, deep)
	traffic.Run(b, traffic.Addresses(1_000, ""), true, func() traffic.Step {
		return func(key string) bool {
			d, err := l.AllowN(context.Background(), key, 2)
			return d.Allowed && err == nil
		}
	})
}

func BenchmarkReserveAndSettle(b *testing.B) {
	l := newLimiter(b, deep)
	traffic.Run(b, traffic.Addresses(1_000, ""), true, func() traffic.Step {
		return func(key string) bool {
			r, err := l.Reserve(context.Background(), key, 3)
			return err == nil && r.Allowed && r.Settle(context.Background(), 1) == nil
		}
	})
}

// Each round sends ten million distinct keys, all of which stay live, through the default cap.
func BenchmarkTenMillionKeys(b *testing.B) {
	const million = 1_000_000
	for b.Loop() {
		before, store := traffic.LiveHeap(), newMemory(b, bucket.DefaultMaxKeys)
		allow := allowing(limiterOn(b, store, bucket.PerHour(10)))()
		perKey := func(from, to int) float64 {
			start := time.Now()
			for i := from; i < to; i++ {
				if !allow(strconv.Itoa(i)) {
					b.Fatalf("key %d was refused", i)
				}
			}
			return float64(time.Since(start)) / float64(to-from)
		}
		b.ReportMetric(perKey(0, million), "ns/key-with-room")
		b.ReportMetric(perKey(million, 10*million), "ns/key-evicting")
		b.ReportMetric((traffic.LiveHeap()-before)/1e6, "MB")
		b.ReportMetric(float64(store.Len()), "keys-held")
	}
}
