package bucket_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/leakybucket/leakybucket/bucket"
)

// waiter is a call that runs in the background of a bubble.
type waiter struct {
	cancel context.CancelFunc
	done   chan struct{}
	at     time.Time
	err    error
}

type waitFunc func(context.Context) error

func arrive(wait waitFunc) *waiter {
	ctx, cancel := context.WithCancel(context.Background())
	w := &waiter{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.err = wait(ctx)
		w.at = time.Now()
	}()
	synctest.Wait()
	return w
}

func (w *waiter) leave() {
	w.cancel()
	synctest.Wait()
}

// after returns how long after start the waiter was let go.
func (w *waiter) after(start time.Time) time.Duration {
	<-w.done
	return w.at.Sub(start)
}

func limiterWait(t require.TestingT, l bucket.Limit) waitFunc {
	limiter := newLimiter(t, l)
	return func(ctx context.Context) error {
		_, err := limiter.Wait(ctx, "k")
		return err
	}
}

// eachWait runs f in a bubble for both ways of waiting.
func eachWait(t *testing.T, l bucket.Limit, f func(t *testing.T, wait waitFunc, start time.Time)) {
	t.Helper()
	t.Run("Limiter", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { f(t, limiterWait(t, l), time.Now()) })
	})
	t.Run("Pacer", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { f(t, newPacer(t, l).Wait, time.Now()) })
	})
}

func TestQueueServesInOrderAndRefusesTheRest(t *testing.T) {
	eachWait(t, bucket.PerSecond(10).Queue(5), func(t *testing.T, wait waitFunc, start time.Time) {
		var waiters []*waiter
		for range 20 {
			waiters = append(waiters, arrive(wait))
		}
		for i, w := range waiters[:6] {
			assert.Equal(t, time.Duration(i)*100*time.Millisecond, w.after(start))
			require.NoError(t, w.err)
		}
		for _, w := range waiters[6:] {
			assert.Zero(t, w.after(start))
			require.ErrorIs(t, w.err, bucket.ErrOverflow)
			require.ErrorContains(t, w.err, "Queue of 5 is full")
		}
		assert.Equal(t, 600*time.Millisecond, arrive(wait).after(start), "the refused were not charged")
	})
}

func TestCancelEndsTheWaitAtOnce(t *testing.T) {
	eachWait(t, bucket.PerMinute(1).Queue(1), func(t *testing.T, wait waitFunc, start time.Time) {
		require.NoError(t, wait(t.Context()))
		w := arrive(wait)
		time.Sleep(10 * time.Millisecond)
		w.leave()
		assert.Equal(t, 10*time.Millisecond, w.after(start))
		require.ErrorIs(t, w.err, context.Canceled)
	})
}

func TestWaitPastTheDeadlineIsRefusedAtOnce(t *testing.T) {
	eachWait(t, bucket.PerSecond(1).Queue(5), func(t *testing.T, wait waitFunc, start time.Time) {
		require.NoError(t, wait(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := wait(ctx)
		require.ErrorIs(t, err, bucket.ErrOverflow)
		require.ErrorContains(t, err, "deadline")
		assert.Zero(t, time.Since(start))
		assert.Equal(t, time.Second, arrive(wait).after(start))
	})
}

func TestWaitWithNoQueueSaysSo(t *testing.T) {
	wait := limiterWait(t, bucket.PerHour(1))
	require.NoError(t, wait(t.Context()))
	require.ErrorContains(t, wait(t.Context()), "no Queue")
}

func TestAllWaitersCancelInAnyOrder(t *testing.T) {
	for seed := range uint64(20) {
		eachWait(t, bucket.PerSecond(1).Queue(10), func(t *testing.T, wait waitFunc, start time.Time) {
			require.NoError(t, wait(t.Context()))
			var waiters []*waiter
			for range 10 {
				waiters = append(waiters, arrive(wait))
			}
			for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(10) {
				waiters[i].leave()
			}
			assert.Equal(t, time.Second, arrive(wait).after(start))
			time.Sleep(1500 * time.Millisecond)
			assert.Zero(t, arrive(wait).after(time.Now()))
		})
	}
}

func TestMiddleSlotGoesToTheNextArrival(t *testing.T) {
	eachWait(t, bucket.PerSecond(1).Queue(3), func(t *testing.T, wait waitFunc, start time.Time) {
		waiters := []*waiter{arrive(wait), arrive(wait), arrive(wait), arrive(wait)}
		waiters[2].leave()
		waiters[2] = arrive(wait)
		require.ErrorIs(t, wait(t.Context()), bucket.ErrOverflow)
		for i, w := range waiters {
			assert.Equal(t, time.Duration(i)*time.Second, w.after(start))
		}
	})
}

// Whatever arrives and leaves, releases keep within the limit, and each comes when promised.
func TestCancellationsNeverShareASlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			n, strict := rapid.IntRange(1, 4).Draw(t, "burst"), rapid.Bool().Draw(t, "strict")
			limit := bucket.PerSecond(1).Burst(n).Queue(8)
			if strict {
				limit = bucket.PerSecond(n).Strict().Queue(8)
			}
			l := newLimiter(t, limit)
			var waiters []*waiter
			var costs []int
			for range 60 {
				time.Sleep(time.Duration(rapid.IntRange(0, 3).Draw(t, "pause")) * 200 * time.Millisecond)
				if back := rapid.IntRange(-8, 6).Draw(t, "cancel"); back > 0 && back <= len(waiters) {
					waiters[len(waiters)-back].leave()
					continue
				}
				cost := rapid.IntRange(1, n).Draw(t, "cost")
				costs = append(costs, cost)
				waiters = append(waiters, arrive(func(ctx context.Context) error {
					start := time.Now()
					d, err := l.WaitN(ctx, "k", cost)
					assert.True(t, err != nil || d.Delay == time.Since(start))
					return err
				}))
			}
			var released []time.Time
			for i, w := range waiters {
				if <-w.done; w.err == nil {
					released = append(released, slices.Repeat([]time.Time{w.at}, costs[i])...)
				}
			}
			slices.SortFunc(released, time.Time.Compare)
			for i := range released {
				for j := i + n; j < len(released); j++ {
					least := time.Duration(j-i+1-n) * time.Second
					if strict {
						least = time.Second
					}
					require.GreaterOrEqual(t, released[j].Sub(released[i]), least)
				}
			}
		})
	})
}

// The model is a buffered channel that a ticker drains. The ticker starts with the
// first request, and the load never lets the channel run dry, so they stay in phase.
func TestQueueMatchesAChannelDrainedByATicker(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			const interval = 100 * time.Millisecond
			size := rapid.IntRange(1, 10).Draw(t, "queue")
			wait, start := limiterWait(t, bucket.Per(1, interval).Queue(size)), time.Now()
			require.NoError(t, wait(context.Background()))

			channel, ticker := make(chan *waiter, size), time.NewTicker(interval)
			defer ticker.Stop()
			for range 80 {
				w := arrive(wait)
				select {
				case channel <- w:
				default:
					require.Equal(t, time.Since(start), w.after(start))
					require.ErrorIs(t, w.err, bucket.ErrOverflow)
				}
				next := time.Now().Add(time.Duration(rapid.IntRange(0, 99).Draw(t, "pause")) * time.Millisecond)
				time.Sleep(time.Until(next))
				select {
				case tick := <-ticker.C:
					w := <-channel
					require.Equal(t, tick.Sub(start), w.after(start))
					require.NoError(t, w.err)
				default:
				}
			}
			time.Sleep(time.Minute)
		})
	})
}

func TestOverflowCarriesARetryTimeThatComesTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, bucket.PerSecond(1).Queue(20))
		try := func(cost int) (full *bucket.OverflowError) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			if _, err := l.WaitN(ctx, "k", cost); err != nil {
				require.ErrorAs(t, err, &full)
			}
			return full
		}
		assert.Zero(t, try(10).RetryAfter, "an empty bucket would make it wait 9 s")
		require.Nil(t, try(5))
		go func() { assert.Nil(t, try(4)) }()
		synctest.Wait()
		full := try(5)
		require.NotZero(t, full.RetryAfter)
		time.Sleep(full.RetryAfter)
		assert.Nil(t, try(5))
	})
}
