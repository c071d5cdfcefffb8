package bucket_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/leakybucket/leakybucket/bucket"
)

// trace draws 100 requests, and calls f with each one's cost when its time comes.
func trace(t *rapid.T, unit, longest time.Duration, maxCost int, f func(cost int)) {
	for range 100 {
		time.Sleep(time.Duration(rapid.Int64Range(0, int64(longest/unit)).Draw(t, "pause")) * unit)
		f(rapid.IntRange(1, maxCost).Draw(t, "cost"))
	}
}

func allowN(t *rapid.T, l *bucket.Limiter, cost int) bucket.Decision {
	if cost == 1 {
		return allow(t, l, "k")
	}
	d, err := l.AllowN(context.Background(), "k", cost)
	require.NoError(t, err)
	return d
}

func checkInBubble(t *testing.T, f func(t *rapid.T, n, burst int)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			f(t, rapid.IntRange(1, 1000).Draw(t, "n"), rapid.IntRange(1, 20).Draw(t, "burst"))
		})
	})
}

func TestNoSpanAdmitsMoreThanCapacityPlusLeak(t *testing.T) {
	checkInBubble(t, func(t *rapid.T, n, burst int) {
		l, interval := newLimiter(t, bucket.PerSecond(n).Burst(burst)), time.Second/time.Duration(n)
		var times []time.Time
		var costs []int
		trace(t, 1, 3*interval, burst, func(cost int) {
			if !allowN(t, l, cost).Allowed {
				return
			}
			times, costs = append(times, time.Now()), append(costs, cost)
			total := 0
			for i, time0 := range slices.Backward(times) {
				total += costs[i]
				require.LessOrEqual(t, total, burst+int(time.Since(time0)/interval))
			}
		})
	})
}

func TestRetryAfterIsExact(t *testing.T) {
	checkInBubble(t, func(t *rapid.T, n, burst int) {
		limit := bucket.PerSecond(n).Burst(burst)
		if rapid.Bool().Draw(t, "strict") {
			limit = bucket.Per(burst, time.Duration(n)*time.Millisecond).Strict()
		}
		l := newLimiter(t, limit)
		trace(t, 1, time.Millisecond, burst, func(cost int) {
			if d := allowN(t, l, cost); !d.Allowed {
				time.Sleep(d.RetryAfter - 1)
				require.False(t, allowN(t, l, cost).Allowed)
				time.Sleep(time.Nanosecond)
				require.True(t, allowN(t, l, cost).Allowed)
			}
		})
	})
}

// The intervals and pauses are binary fractions of a second, so that the other
// side's floats are exact and the two must agree even on ties.
func TestMeterEqualsXTimeRate(t *testing.T) {
	checkInBubble(t, func(t *rapid.T, n, burst int) {
		n = 1 << (n % 7)
		ours, theirs := newLimiter(t, bucket.PerSecond(n).Burst(burst)), rate.NewLimiter(rate.Limit(n), burst)
		trace(t, time.Second/512, 3*time.Second/time.Duration(n), burst, func(cost int) {
			d := allowN(t, ours, cost)
			require.Equal(t, theirs.AllowN(time.Now(), cost), d.Allowed)
			require.Equal(t, int(theirs.Tokens()), d.Remaining)
		})
	})
}

// The textbook bucket admits while it is below capacity, so it is ours with a
// capacity of just under one more. Over a busy spell that is worth at most one
// request; the pauses here never let either run dry and start another.
func TestMeterStaysWithinOneOfTheTextbookBucket(t *testing.T) {
	checkInBubble(t, func(t *rapid.T, n, burst int) {
		burst++
		l, last := newLimiter(t, bucket.PerSecond(n).Burst(burst)), time.Now()
		ours, theirs, water := admitted(t, l, "k", burst), burst, float64(burst)
		trace(t, 1, time.Second/time.Duration(n)-1, 1, func(int) {
			water, last = max(0, water-time.Since(last).Seconds()*float64(n)), time.Now()
			if water < float64(burst) {
				water++
				theirs++
			}
			ours += admitted(t, l, "k", 1)
			require.InDelta(t, theirs, ours, 1)
		})
	})
}

func TestStrictEqualsCountingTheWindow(t *testing.T) {
	checkInBubble(t, func(t *rapid.T, _, n int) {
		l := newLimiter(t, bucket.PerSecond(n).Strict())
		var log []time.Time
		trace(t, 50*time.Millisecond, 400*time.Millisecond, n, func(cost int) {
			for len(log) > 0 && time.Since(log[0]) >= time.Second {
				log = log[1:]
			}
			d := allowN(t, l, cost)
			require.Equal(t, len(log)+cost <= n, d.Allowed)
			for i := 0; d.Allowed && i < cost; i++ {
				log = append(log, time.Now())
			}
			require.Equal(t, n-len(log), d.Remaining)
		})
	})
}
