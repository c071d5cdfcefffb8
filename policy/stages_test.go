package policy_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestFloodOfWaitersLeavesRoomForAQuietKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Must(bucket.PerSecond(5).Queue(200), tenant)
		refused := make(chan string, 10)
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		for i := range 50 * 201 {
			go func() {
				if w := ask(ctx, p, strconv.Itoa(i%50)); w.Code == 429 {
					refused <- w.Header().Get("Retry-After")
				}
			}()
		}
		synctest.Wait()
		require.Equal(t, 10_000, p.Waiting())
		arrive(p, "quiet").expect(t, 200, 0)
		quiet := arrive(p, "quiet")
		assert.Equal(t, 10_000, p.Waiting())
		require.Len(t, refused, 1, "one of the flood gives way")
		assert.NotEmpty(t, <-refused)
		quiet.expect(t, 200, 200*ms)
	})
}

func TestCostThatCannotFitTheDeadlineGetsNoRetryTime(t *testing.T) {
	queue := func(name string) policy.Rule {
		return policy.Rule{Name: name, Limit: bucket.PerSecond(1).Queue(20), Key: global, Cost: func(r keyfunc.Request) int {
			cost, _ := strconv.Atoi(r.Header.Get("Tenant"))
			return cost
		}}
	}
	for cost, rules := range map[string][]policy.Rule{"10": {queue("a")}, "4": {queue("a"), queue("b")}} {
		synctest.Test(t, func(t *testing.T) {
			p := newPolicy(t, policy.Config{Rules: rules})
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			w := ask(ctx, p, cost)
			assert.Equal(t, 429, w.Code)
			assert.Empty(t, w.Header().Get("Retry-After"))
			assert.Equal(t, 200, ask(ctx, p, "3").Code)
			assert.Equal(t, 200, ask(t.Context(), p, cost).Code)
		})
	}
}

// Those who wait in an earlier queue have yet to spend in the later ones.
func TestPunctualRetryIsAdmittedUnlessOthersWaitedInAnEarlierQueue(t *testing.T) {
	checked := 0
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			limit := func() bucket.Limit {
				return bucket.Per(1, time.Duration(1+random.IntN(4))*time.Second).Burst(1 + random.IntN(2)).Queue(1 + random.IntN(3))
			}
			p := newPolicy(t, policy.Config{Rules: []policy.Rule{{Name: "tenant", Limit: limit(), Key: tenant}, {Name: "all", Limit: limit(), Key: global}}})
			defer time.Sleep(time.Minute)
			for range 40 {
				time.Sleep(time.Duration(random.IntN(1500)) * ms)
				who := strconv.Itoa(random.IntN(5))
				c := arrive(p, who)
				select {
				case <-c.done:
				default:
					continue
				}
				if c.w.Code != 429 {
					continue
				}
				for other := range 5 {
					l, key, err := p.Limiter(t.Context(), "tenant", policy.Caller{Header: http.Header{"Tenant": {strconv.Itoa(other)}}})
					require.NoError(t, err)
					spec, _ := p.Config().Rules[0].Limit.Spec()
					if d, _ := l.Peek(t.Context(), key); spec.Delay(d.ResetAfter) > 0 {
						return
					}
				}
				seconds, _ := strconv.Atoi(c.w.Header().Get("Retry-After"))
				time.Sleep(time.Duration(seconds) * time.Second)
				assert.Equal(t, 200, ask(t.Context(), p, who).Code, "seed %d", seed)
				checked++
				return
			}
		})
	}
	assert.Greater(t, checked, 30)
}
