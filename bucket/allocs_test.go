//go:build !race

// Under the race detector, a sync.Pool drops some of what it is given.

package bucket_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/bucket"
)

func TestDecisionsDoNotAllocate(t *testing.T) {
	for _, limit := range []bucket.Limit{bucket.PerHour(50), bucket.PerHour(50).Queue(5)} {
		l := newLimiter(t, limit)
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			_, _ = l.Allow(context.Background(), "k")
			_, _ = l.AllowN(context.Background(), "n", 1)
		}), limit)
	}
}
