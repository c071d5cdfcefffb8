package bucket_test

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/leakybucket/leakybucket/bucket"
)

func allow(t require.TestingT, l *bucket.Limiter, key string) bucket.Decision {
	d, err := l.Allow(context.Background(), key)
	require.NoError(t, err)
	return d
}

// admitted makes n requests at once and counts those that pass.
func admitted(t require.TestingT, l *bucket.Limiter, key string, n int) (passed int) {
	for range n {
		if allow(t, l, key).Allowed {
			passed++
		}
	}
	return passed
}

func TestAllowOverTime(t *testing.T) {
	type step struct {
		at           time.Duration
		asked, admit int
	}
	const ms, s = time.Millisecond, time.Second
	for l, steps := range map[bucket.Limit][]step{
		bucket.PerSecond(1).Burst(6): {{0, 10, 6}},
		bucket.Per(1, 2*s):           {{0, 1, 1}, {s, 1, 0}, {2 * s, 1, 1}},
		bucket.PerMinute(6):          {{0, 6, 6}, {5100 * ms, 1, 0}, {9999 * ms, 1, 0}, {10 * s, 2, 1}},
		bucket.PerSecond(3):          {{0, 9, 3}, {s, 9, 3}, {time.Hour, 9, 3}},
		bucket.PerSecond(1).Queue(5): {{0, 9, 1}, {s, 9, 1}},
		bucket.PerMinute(3).Strict(): {{0, 2, 2}, {30 * s, 9, 1}, {60*s - 1, 9, 0}, {60 * s, 9, 2}, {90 * s, 9, 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			limiter, start := newLimiter(t, l), time.Now()
			for _, step := range steps {
				time.Sleep(time.Until(start.Add(step.at)))
				assert.Equal(t, step.admit, admitted(t, limiter, "k", step.asked), "%v at %v", l, step.at)
			}
		})
	}
}

func TestDecisionPeekAndReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, bucket.PerMinute(10))
		assert.Equal(t, bucket.Decision{Allowed: true, Remaining: 9, ResetAfter: 6 * time.Second}, allow(t, l, "k"))
		peeked, err := l.Peek(t.Context(), "k")
		require.NoError(t, err)
		assert.Equal(t, bucket.Decision{Allowed: true, Remaining: 9, ResetAfter: 6 * time.Second}, peeked)
		assert.Equal(t, 9, admitted(t, l, "k", 20))
		time.Sleep(2 * time.Second)
		assert.Equal(t, bucket.Decision{RetryAfter: 4 * time.Second, ResetAfter: 58 * time.Second}, allow(t, l, "k"))
		require.NoError(t, l.Reset(t.Context(), "k"))
		assert.Equal(t, 10, admitted(t, l, "k", 20))
	})
}

func TestImpossibleCostsChargeNothing(t *testing.T) {
	l := newLimiter(t, bucket.PerHour(10).Burst(15).Queue(5))
	for _, cost := range []int{200, 21, 0, -1, math.MaxInt, math.MinInt} {
		d, err := l.WaitN(t.Context(), "k", cost)
		require.ErrorIs(t, err, bucket.ErrCost)
		assert.Zero(t, d)
	}
	_, err := l.AllowN(t.Context(), "k", 16)
	require.ErrorIs(t, err, bucket.ErrCost, "it would always have to wait")
	assert.Equal(t, 15, admitted(t, l, "k", 20))
}

func TestEndedContextChargesNothing(t *testing.T) {
	l := newLimiter(t, bucket.PerHour(1))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	d, err := l.Allow(ctx, "k")
	require.ErrorIs(t, err, context.Canceled)
	assert.False(t, d.Allowed)
	assert.True(t, allow(t, l, "k").Allowed)
}

func TestLateRefundGivesAwayNobodyElsesWater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, bucket.PerMinute(100))
		r, err := l.Reserve(t.Context(), "k", 60)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Equal(t, 100, admitted(t, l, "k", 100))
		require.ErrorContains(t, r.Settle(t.Context(), -1), "cost of -1")
		require.NoError(t, r.Settle(t.Context(), 0))
		assert.False(t, allow(t, l, "k").Allowed)
	})
}

func TestUnlimitedAndBlockedTouchNoStore(t *testing.T) {
	m := newMemory(t, 10)
	open, shut := limiterOn(t, m, bucket.Unlimited()), limiterOn(t, m, bucket.Blocked())
	assert.Equal(t, 1000, admitted(t, open, "k", 1000))
	r, err := open.Reserve(t.Context(), "k", math.MaxInt)
	require.NoError(t, err)
	assert.Equal(t, bucket.Decision{Allowed: true, Remaining: math.MaxInt}, r.Decision)
	require.NoError(t, r.Settle(t.Context(), 5))
	require.NoError(t, open.Reset(t.Context(), "k"))

	assert.Zero(t, allow(t, shut, "k"))
	d, err := shut.Peek(t.Context(), "k")
	require.NoError(t, err)
	assert.Zero(t, d)
	_, err = shut.Wait(t.Context(), "k")
	require.ErrorIs(t, err, bucket.ErrOverflow)
	require.ErrorContains(t, err, "Blocked; a retry will not help")
	assert.Zero(t, m.Len())

	synctest.Test(t, func(t *testing.T) {
		p, start := newPacer(t, bucket.Unlimited()), time.Now()
		for range 100 {
			assert.True(t, p.Take().Equal(start))
			require.NoError(t, p.Wait(t.Context()))
		}
	})
}

// wrapped hides a Memory from the Limiter, which then takes the general path.
type wrapped struct{ *bucket.Memory }

func TestAllowsShortcutEqualsTheGeneralPath(t *testing.T) {
	checkInBubble(t, func(t *rapid.T, n, burst int) {
		limit := bucket.PerSecond(n).Burst(burst)
		general, err := bucket.New(limit, bucket.WithStore(wrapped{newMemory(t, 10)}, "test"))
		require.NoError(t, err)
		direct := newLimiter(t, limit)
		trace(t, 1, 2*time.Second/time.Duration(n), min(burst, 2), func(cost int) {
			require.Equal(t, allowN(t, general, cost), allowN(t, direct, cost))
		})
	})
}

func TestAllowsShortcutEqualsTheGeneralPathAcrossRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 0))
		for _, limit := range []bucket.Limit{bucket.Until(3, time.Now().Add(5*24*time.Hour)), bucket.Daily(3), bucket.Monthly(30)} {
			general, err := bucket.New(limit, bucket.WithStore(wrapped{newMemory(t, 10)}, "test"))
			require.NoError(t, err)
			direct := newLimiter(t, limit)
			for range 1000 {
				key := strconv.Itoa(random.IntN(2))
				want, wantErr := general.Allow(t.Context(), key)
				got, err := direct.Allow(t.Context(), key)
				require.Equal(t, wantErr, err)
				require.Equal(t, want, got)
				pauses := []time.Duration{0, 0, 1, time.Second, time.Hour, want.ResetAfter / 50}
				if random.IntN(10) == 0 {
					pauses = []time.Duration{want.ResetAfter - 1, want.ResetAfter, 3 * want.ResetAfter}
				}
				time.Sleep(pauses[random.IntN(len(pauses))])
			}
		}
	})
}
