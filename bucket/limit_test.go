package bucket_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/leakybucket/leakybucket/bucket"
)

func TestBadLimitsNameTheFieldAndValue(t *testing.T) {
	for want, l := range map[string]bucket.Limit{
		"n is 0":                       {},
		"use bucket.Blocked()":         bucket.PerSecond(0),
		"Unlimited takes no":           bucket.Unlimited().Queue(5),
		"n is -1":                      bucket.PerSecond(-1),
		"period is 0s":                 bucket.Per(1, 0),
		"Burst is 0":                   bucket.PerSecond(1).Burst(0),
		"Queue is -2":                  bucket.PerSecond(1).Queue(-2),
		"at most 1e9 a second":         bucket.PerSecond(1_000_000_001),
		"Burst 100000 and Queue 0":     bucket.PerHour(1).Burst(100_000),
		"over 10 years":                bucket.PerSecond(1).Burst(math.MaxInt).Queue(math.MaxInt),
		"n is 10001":                   bucket.PerHour(10_001).Strict(),
		"Queue is 10001":               bucket.PerHour(1).Strict().Queue(10_001),
		"Burst is 2 on a Strict limit": bucket.PerHour(5).Burst(2).Strict(),
	} {
		_, err := bucket.New(l)
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	_, err := bucket.New(bucket.Per(0, 0).Burst(-1).Queue(-1), bucket.WithStore(newMemory(t, 1), "a b"))
	for _, want := range []string{"n is 0", "period is", "Burst is -1", "Queue is -1", `name "a b"`} {
		require.ErrorContains(t, err, want)
	}
	_, err = bucket.New(bucket.PerSecond(1), bucket.WithStore(nil, "a"))
	require.ErrorContains(t, err, "nil Store")
	_, err = bucket.NewMemory(0)
	require.ErrorContains(t, err, "maxKeys is 0")
	_, err = bucket.NewPacer(bucket.PerSecond(1).Strict())
	require.ErrorContains(t, err, "cannot be Strict")
	_, err = bucket.NewPacer(bucket.Blocked())
	require.ErrorContains(t, err, "cannot be Blocked")
}

func TestUnsetBurst(t *testing.T) {
	for l, want := range map[bucket.Limit]int{
		bucket.PerSecond(10): 10, bucket.PerSecond(10).Queue(5): 1, bucket.PerSecond(10).Queue(5).Strict(): 10,
	} {
		spec, err := l.Spec()
		require.NoError(t, err)
		assert.Equal(t, want, spec.Burst, l)
	}
}

func TestRateHoldsToATenthOfAPercent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 1e9).Draw(t, "n")
		spec, err := bucket.PerSecond(n).Spec()
		require.NoError(t, err)
		rate := float64(time.Second) / float64(spec.Interval)
		require.Less(t, rate, float64(n)*1.001)
		if n <= 1e6 {
			require.GreaterOrEqual(t, rate, float64(n))
		}
	})
}

// On a 32-bit machine, Burst plus this Queue is more than an int holds.
func TestLongestQueueStillAdmits(t *testing.T) {
	l, err := bucket.New(bucket.PerSecond(100).Queue(math.MaxInt32))
	require.NoError(t, err)
	_, err = l.Wait(t.Context(), "k")
	require.NoError(t, err)
}
