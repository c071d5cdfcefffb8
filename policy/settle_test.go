package policy_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func remaining(t *testing.T, p *policy.Policy, rule string, c policy.Caller) int {
	t.Helper()
	l, key, err := p.Limiter(t.Context(), rule, c)
	require.NoError(t, err)
	d, err := l.Peek(t.Context(), key)
	require.NoError(t, err)
	return d.Remaining
}

func tokens(name string) policy.Rule {
	return policy.Rule{
		Name: name, Limit: bucket.PerHour(100), Key: global,
		Cost: func(keyfunc.Request) int { return 60 }, Counts: func(status int) bool { return status < 500 },
	}
}

func TestChargeIsSettledOnceHoweverTheHandlerEnds(t *testing.T) {
	for name, c := range map[string]struct {
		handler func(ctx context.Context, hangUp func()) int
		left    int
	}{
		"the estimate stands": {func(context.Context, func()) int { return 200 }, 40},
		"the last call counts": {func(ctx context.Context, _ func()) int {
			policy.SetCost(ctx, "tokens", 90)
			policy.SetCost(ctx, "tokens", 20)
			return 200
		}, 80},
		"a higher cost, after a hang-up": {func(ctx context.Context, hangUp func()) int {
			hangUp()
			policy.SetCost(ctx, "tokens", 90)
			return 200
		}, 10},
		"a status that does not count": {func(ctx context.Context, _ func()) int {
			policy.SetCost(ctx, "tokens", 90)
			return 502
		}, 100},
		"a panic": {func(context.Context, func()) int { panic("the handler fails") }, 40},
		"an aborted stream": {func(ctx context.Context, _ func()) int {
			policy.SetCost(ctx, "tokens", 90)
			panic(http.ErrAbortHandler)
		}, 10},
		"a status after a hang-up": {func(_ context.Context, hangUp func()) int {
			hangUp()
			return 502
		}, 40},
		"too late": {func(ctx context.Context, _ func()) int {
			time.AfterFunc(ms, func() { policy.SetCost(ctx, "tokens", 1) })
			return 200
		}, 40},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newPolicy(t, policy.Config{Rules: []policy.Rule{tokens("tokens")}})
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			func() {
				defer func() { assert.Equal(t, name == "a panic" || name == "an aborted stream", recover() != nil) }()
				serve(ctx, p, "", func(r *http.Request) int { return c.handler(r.Context(), hangUp) })
			}()
			time.Sleep(2 * ms)
			assert.Equal(t, c.left, remaining(t, p, "tokens", policy.Caller{}), name)
		})
	}
}

func TestSetCostReachesStackedPoliciesAndReportsMistakes(t *testing.T) {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	synctest.Test(t, func(t *testing.T) {
		outer := newPolicy(t, policy.Config{Logger: logger, Rules: []policy.Rule{tokens("outer")}})
		inner := newPolicy(t, policy.Config{Logger: logger, Rules: []policy.Rule{tokens("inner"), {Name: "plain", Limit: bucket.PerHour(9), Key: global}}})
		serve(t.Context(), outer, "", func(r *http.Request) int {
			return serve(r.Context(), inner, "", func(r *http.Request) int {
				policy.SetCost(r.Context(), "outer", 5)
				assert.Empty(t, log.String())
				policy.SetCost(r.Context(), "inner", -1)
				policy.SetCost(r.Context(), "plain", 5)
				return 200
			}).Code
		})
		assert.Equal(t, 95, remaining(t, outer, "outer", policy.Caller{}))
		assert.Equal(t, 40, remaining(t, inner, "inner", policy.Caller{}))
		assert.Equal(t, 8, remaining(t, inner, "plain", policy.Caller{}))
	})
	assert.Contains(t, log.String(), "SetCost was given -1")
	assert.Contains(t, log.String(), "rule=plain")
}

func TestStatusThatComesLater(t *testing.T) {
	for delay, left := range map[time.Duration]int{500 * ms: 100, 2 * time.Second: 40} {
		synctest.Test(t, func(t *testing.T) {
			p := newPolicy(t, policy.Config{Rules: []policy.Rule{tokens("tokens")}})
			var report func(int)
			r := keyfunc.Request{Request: httptest.NewRequestWithContext(t.Context(), "GET", "/", nil)}
			require.Nil(t, p.Serve(httptest.NewRecorder(), r, func(*http.Request) policy.Response {
				return policy.Response{Later: func(f func(int)) { report = f }}
			}))
			time.Sleep(delay)
			report(500)
			report(500)
			assert.Equal(t, left, remaining(t, p, "tokens", policy.Caller{}))
		})
	}
}
