package bucket_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/ratelimit"
	"pgregory.net/rapid"

	"github.com/leakybucket/leakybucket/bucket"
)

var _ ratelimit.Limiter = (*bucket.Pacer)(nil)

func newPacer(t require.TestingT, l bucket.Limit) *bucket.Pacer {
	p, err := bucket.NewPacer(l)
	require.NoError(t, err)
	return p
}

func TestPacerEqualsUber(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, slack := rapid.IntRange(1, 100_000).Draw(t, "n"), rapid.IntRange(0, 20).Draw(t, "slack")
		interval := int64(time.Second) / int64(n)
		pause := rapid.OneOf(rapid.Just[int64](0), rapid.Int64Range(0, 2*interval), rapid.Int64Range(0, 30*interval))
		pauses := rapid.SliceOfN(pause, 60, 60).Draw(t, "pauses")
		releases := func(build func() ratelimit.Limiter) (times []time.Duration) {
			rapid.SyncTest(t, func(*rapid.T) {
				l, start := build(), time.Now()
				for _, pause := range pauses {
					time.Sleep(time.Duration(pause))
					times = append(times, l.Take().Sub(start), time.Since(start))
				}
			})
			return times
		}
		require.Equal(t,
			releases(func() ratelimit.Limiter { return ratelimit.New(n, ratelimit.WithSlack(slack)) }),
			releases(func() ratelimit.Limiter { return newPacer(t, bucket.PerSecond(n).Burst(slack+1)) }))
	})
}

// On the real clock sleeps run long and the Pacer catches up, which must never
// put it ahead.
func TestPacerNeverRunsAhead(t *testing.T) {
	p, start := newPacer(t, bucket.PerSecond(50_000)), time.Now()
	for i := range 5000 {
		p.Take()
		require.GreaterOrEqual(t, time.Since(start), time.Duration(i)*20*time.Microsecond)
	}
}
