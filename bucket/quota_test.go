package bucket_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
)

func TestLimiterFollowsAQuotasRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = math.MaxInt32
		l, err := bucket.New(bucket.Daily(n))
		require.NoError(t, err)
		time.Sleep(time.Until(time.Date(2000, 2, 28, 18, 0, 0, 0, time.UTC)))
		for _, left := range []time.Duration{6 * time.Hour, 24 * time.Hour, 24 * time.Hour} {
			d, err := l.AllowN(t.Context(), "k", n-1)
			require.NoError(t, err)
			assert.Equal(t, bucket.Decision{Allowed: true, Remaining: 1, ResetAfter: left}, d)
			d, _ = l.Allow(t.Context(), "k")
			assert.Equal(t, bucket.Decision{Allowed: true, ResetAfter: left}, d)
			_, err = l.Wait(t.Context(), "k")
			assert.Equal(t, &bucket.OverflowError{Reason: "the quota is spent", RetryAfter: left}, err)
			time.Sleep(left - 1)
			d, _ = l.Allow(t.Context(), "k")
			assert.Equal(t, bucket.Decision{RetryAfter: 1, ResetAfter: 1}, d)
			time.Sleep(time.Nanosecond)
		}
		_, _ = l.AllowN(t.Context(), "k", n)
		require.NoError(t, l.Reset(t.Context(), "k"))
		d, _ := l.Peek(t.Context(), "k")
		assert.Equal(t, n, d.Remaining)
	})
}

func TestLimiterFailsOnceItsLastRenewalHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := bucket.New(bucket.Until(5, time.Now().Add(time.Hour)))
		require.NoError(t, err)
		time.Sleep(time.Hour)
		d, err := l.Allow(t.Context(), "k")
		require.ErrorContains(t, err, "has passed")
		assert.False(t, d.Allowed)
		require.ErrorContains(t, l.Reset(t.Context(), "k"), "has passed")
	})
}
