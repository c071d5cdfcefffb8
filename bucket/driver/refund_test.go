package driver_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket/driver"
)

const interval = int64(time.Second)

func plainCharge(burst, queue, cost int) driver.Charge {
	spec := driver.Spec{N: 1, Burst: burst, Queue: queue, Period: time.Second, Interval: time.Second}
	return driver.Charge{Spec: spec, Cost: cost, MaxWait: math.MaxInt64}
}

// In any span of time, what is admitted is at most the capacity, plus the leak, plus
// the cost that is refunded in that span.
func TestBoundOnWhatRefundsLetIn(t *testing.T) {
	type event struct {
		at           int64
		cost, refund int
	}
	reached := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		burst, queue := 3+random.IntN(10), random.IntN(2)*random.IntN(10)
		var state driver.State
		var events []event
		open := map[int]driver.Charge{}
		since := 0 // the last Reset, which no span may cross
		for now := start; len(events) < 200; now += random.Int64N(2) * random.Int64N(2) * random.Int64N(4) * interval {
			c, i := plainCharge(burst, queue, 1+random.IntN(3)), len(events)-1-random.IntN(15)
			if made, ok := open[i]; ok && random.IntN(2) == 0 {
				refund := refundOf(made)
				refund.Cost = 1 + random.IntN(refund.Cost)
				state.Adjust(refund, now)
				delete(open, i)
				events = append(events, event{at: now, refund: refund.Cost})
			} else if random.IntN(50) == 0 {
				state.Adjust(&driver.Adjustment{Bucket: c.Bucket, Action: driver.Reset}, now)
				since = len(events)
			} else if state.Take(&c, now) {
				open[len(events)] = c
				events = append(events, event{at: now, cost: c.Cost})
			}

			admitted, refunded := 0, 0
			for from := len(events) - 1; from >= since; from-- {
				admitted, refunded = admitted+events[from].cost, refunded+events[from].refund
				bound := burst + queue + int((now-events[from].at)/interval) + refunded
				if admitted > bound {
					require.Fail(t, "over the bound", "seed %d: %d against %d in %+v", seed, admitted, bound, events[from:])
				} else if admitted == bound && refunded > 0 {
					reached++
				}
			}
		}
	}
	assert.Positive(t, reached)
}

// With no other refund and no Reset since its charge, a refund leaves the bucket at
// least as full as if that cost had never been charged.
func TestLoneRefundGivesAwayNothing(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var with, without driver.State
		var refunded driver.Charge
		now, at := start, random.IntN(10)
		for i := range at + 1 + random.IntN(10) {
			now += random.Int64N(3 * interval)
			c := plainCharge(100, 0, 1+random.IntN(4))
			if require.True(t, with.Take(&c, now)); i == at {
				refunded = c
			} else {
				without.Take(&c, now)
			}
		}
		with.Adjust(refundOf(refunded), now)
		require.GreaterOrEqual(t, max(now, with.EmptyAt), without.EmptyAt, "seed %d", seed)
	}
}

// One integer cannot tell that a bucket was lowered after a charge, so the bound is reached.
func TestRefundAfterTheBucketWasLoweredGivesBackAtMostItsCost(t *testing.T) {
	for _, lower := range []driver.Action{driver.Refund, driver.Reset} {
		var state driver.State
		first, second := plainCharge(100, 0, 50), plainCharge(100, 0, 50)
		require.True(t, state.Take(&first, start))
		require.True(t, state.Take(&second, start))
		lowering := refundOf(first)
		lowering.Action = lower
		state.Adjust(lowering, start)

		now, passed := start+50*interval, 0
		refill := func() {
			for c := plainCharge(100, 0, 1); state.Take(&c, now); {
				passed++
			}
		}
		refill()
		assert.Equal(t, 100, passed)
		state.Adjust(refundOf(second), now)
		refill()
		assert.Equal(t, 150, passed)
	}
}
