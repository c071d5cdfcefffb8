package e2e

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/driver"
	"github.com/leakybucket/leakybucket/internal/testenv"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/policy"
)

// eachReplicated runs f with three replicas' views of one empty store.
func eachReplicated(t *testing.T, f func(*testing.T, []bucket.Store)) {
	t.Run("memory", func(t *testing.T) { f(t, slices.Repeat([]bucket.Store{testapp.MemoryStores(t)()}, 3)) })
	t.Run("redis", func(t *testing.T) {
		addr := testenv.Redis(t, "redis-server").Addr
		f(t, []bucket.Store{testapp.RedisAt(t, addr), testapp.RedisAt(t, addr), testapp.RedisAt(t, addr)})
	})
}

func TestQuotaIsExactAcrossReplicasAndPlans(t *testing.T) {
	renewal := time.Now().Add(30 * 24 * time.Hour).Truncate(time.Second)
	eachReplicated(t, func(t *testing.T, stores []bucket.Store) {
		for _, c := range []struct{ n, more int }{{100, 100}, {80, 0}, {130, 30}} {
			var apps []http.Handler
			for _, store := range stores {
				p := testapp.NewPolicy(t, policy.Config{Store: store, Rules: append(oneRule(bucket.Until(c.n, renewal)),
					policy.Rule{Name: "rate", Limit: bucket.PerHour(1000), Key: user})})
				apps = append(apps, testapp.NetHTTP(testapp.App{Policies: []*policy.Policy{p}}))
			}
			assert.Equal(t, c.more, atOnce(150, func(i int) answer { return answer{status: ask(t, apps[i%3], ann).Code} })[200])
			h := ask(t, apps[0], ann).Header()
			assert.Equal(t, strconv.FormatInt(renewal.Unix(), 10), h.Get("X-RateLimit-Reset"))
			retry, _ := strconv.Atoi(h.Get("Retry-After"))
			assert.InDelta(t, time.Until(renewal).Seconds(), retry, 10)
		}
	})
}

// Redis keeps its own clock, so the periods are those that a bubble's shows in a leap year to come.
func TestQuotaRenewsAcrossALeapDay(t *testing.T) {
	year := time.Now().Year()/4*4 + 4
	var charges [][]driver.Charge
	synctest.Test(t, func(t *testing.T) {
		for day := 28; day <= 30; day++ {
			time.Sleep(time.Until(time.Date(year, time.February, day, 23, 59, 59, 0, time.UTC)))
			daily, dailyErr := bucket.Daily(40).Spec()
			monthly, err := bucket.Monthly(70).Spec()
			require.NoError(t, errors.Join(dailyErr, err))
			charges = append(charges, []driver.Charge{{Name: "day", Spec: daily, Cost: 1}, {Name: "month", Spec: monthly, Cost: 1}})
		}
	})
	eachReplicated(t, func(t *testing.T, stores []bucket.Store) {
		for day, want := range []int{40, 30, 40} {
			var admitted atomic.Int64
			atOnce(90, func(i int) answer {
				if fit, err := stores[i%3].Decide(t.Context(), slices.Clone(charges[day])); assert.NoError(t, err) && fit {
					admitted.Add(1)
				}
				return answer{}
			})
			assert.EqualValues(t, want, admitted.Load(), "day %d", day)
		}
	})
}
