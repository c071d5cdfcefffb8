package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/internal/testenv"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

// reserveAtOnce makes n reservations at once and returns those that were allowed.
func reserveAtOnce(t *testing.T, l *bucket.Limiter, key string, n, cost int) (allowed []*bucket.Reservation) {
	t.Helper()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			if r, err := l.Reserve(t.Context(), key, cost); assert.NoError(t, err) && r.Allowed {
				mu.Lock()
				defer mu.Unlock()
				allowed = append(allowed, r)
			}
		})
	}
	wg.Wait()
	return allowed
}

func TestLoginGuard(t *testing.T) {
	testapp.EachStore(t, func(t *testing.T, fresh func() bucket.Store) {
		l := testapp.NewLimiter(t, fresh(), hourly.Burst(5))
		for range 50 {
			good := reserveAtOnce(t, l, "ann", 1, 1)
			require.Len(t, good, 1)
			require.NoError(t, good[0].Settle(t.Context(), 0))
		}
		assert.Len(t, reserveAtOnce(t, l, "ann", 50, 1), 5)
	})
}

func TestTokenBudget(t *testing.T) {
	testapp.EachStore(t, func(t *testing.T, fresh func() bucket.Store) {
		l := testapp.NewLimiter(t, fresh(), bucket.PerMinute(100))
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		settle := func(key string, cost int) bucket.Decision {
			allowed := reserveAtOnce(t, l, key, 5, 60)
			require.Len(t, allowed, 1)
			require.NoError(t, allowed[0].Settle(gone, cost))
			require.NoError(t, allowed[0].Settle(gone, 0))
			d, err := l.Peek(t.Context(), key)
			require.NoError(t, err)
			return d
		}
		assert.Equal(t, 80, settle("under", 20).Remaining)
		w := httptest.NewRecorder()
		nethttp.Refuse(w, &http.Request{}, settle("over", 160), nil)
		assert.Equal(t, "37", w.Header().Get("Retry-After"))
	})
}

func TestDryRunEvents(t *testing.T) {
	testapp.EachStore(t, func(t *testing.T, fresh func() bucket.Store) {
		var events []policy.Event
		h := testapp.NetHTTP(testapp.App{Policies: []*policy.Policy{testapp.NewPolicy(t, policy.Config{
			Rules: []policy.Rule{perUser}, Store: fresh(), DryRun: true, Observer: func(e policy.Event) {
				assert.Equal(t, "ann", e.Request.Value("user"))
				e.Request, e.RetryAfter = keyfunc.Request{}, e.RetryAfter.Round(10*time.Minute)
				events = append(events, e)
			},
		})}})
		for range 3 {
			assert.Equal(t, 200, ask(t, h, ann).Code)
		}
		refused := policy.Event{Rule: "user", Outcome: policy.Refused, Limit: hourly, Cost: 1, RetryAfter: time.Hour, DryRun: true}
		assert.Equal(t, []policy.Event{{Rule: "user", Outcome: policy.Admitted, Limit: hourly, Cost: 1, DryRun: true}, refused, refused}, events)
	})
}

func TestRulesOnOneStoreKeepApart(t *testing.T) {
	testapp.EachStore(t, func(t *testing.T, fresh func() bucket.Store) {
		store := fresh()
		named := func(name string) http.Handler {
			rules := []policy.Rule{{Name: name, Limit: hourly, Key: keyfunc.IP()}}
			return testapp.NetHTTP(testapp.App{Policies: []*policy.Policy{testapp.NewPolicy(t, policy.Config{Rules: rules, Store: store})}})
		}
		assert.Equal(t, 200, ask(t, named("login"), nil).Code)
		assert.Equal(t, 429, ask(t, named("login"), nil).Code)
		assert.Equal(t, 200, ask(t, named("api"), nil).Code)
	})
}

func TestStoreDown(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t, "redis-server")
	server.Stop()
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer func() { _ = client.Close() }()
	for outage, want := range map[redisstore.Outage][]int{
		redisstore.FailLocal: {200, 429}, redisstore.FailOpen: {200, 200}, redisstore.FailClosed: {503, 503},
	} {
		store, err := redisstore.New(client, redisstore.WithOutage(outage), redisstore.WithLogger(testapp.Quiet))
		require.NoError(t, err)
		for name, build := range testapp.Adapters {
			faults := 0
			h := build(testapp.App{Policies: []*policy.Policy{testapp.NewPolicy(t, policy.Config{Rules: []policy.Rule{perUser}, Store: store, Observer: func(e policy.Event) {
				assert.ErrorIs(t, e.Fault, redisstore.ErrUnavailable)
				faults++
			}})}})
			for _, status := range want {
				w := ask(t, h, headers{"X-User": name})
				assert.Equal(t, status, w.Code, name)
				assert.Equal(t, status != 200, w.Header().Get("Retry-After") != "", name)
			}
			assert.Equal(t, 2, faults)
		}
	}
}

func TestLoginRuleChecksFiveOfFiftyGuessesAtOnce(t *testing.T) {
	testapp.EachStore(t, func(t *testing.T, fresh func() bucket.Store) {
		for name, build := range testapp.Adapters {
			var checks atomic.Int64
			p := testapp.NewPolicy(t, policy.Config{Store: fresh(), Rules: []policy.Rule{
				{Name: "login", Limit: bucket.PerHour(5), Key: user, Counts: func(status int) bool { return status == 401 }},
			}})
			h := build(testapp.App{Policies: []*policy.Policy{p}, Handler: func(http.ResponseWriter, *http.Request) { checks.Add(1) }})
			for range 50 {
				require.Equal(t, 200, ask(t, h, ann).Code, name)
			}
			var wg sync.WaitGroup
			for range 50 {
				wg.Go(func() { ask(t, h, headers{"X-User": "ann", "X-Fail": "401"}) })
			}
			wg.Wait()
			assert.EqualValues(t, 55, checks.Load(), name)

			l, key, err := p.Limiter(t.Context(), "login", policy.Caller{Values: map[any]any{"user": "ann"}})
			require.NoError(t, err)
			require.Equal(t, 429, ask(t, h, ann).Code, name)
			require.NoError(t, l.Reset(t.Context(), key))
			assert.Equal(t, 200, ask(t, h, ann).Code, name)
		}
	})
}

func TestPanicGivesBackThePlaceButNotTheCharge(t *testing.T) {
	for name, build := range testapp.Adapters {
		p := testapp.NewPolicy(t, policy.Config{Rules: []policy.Rule{
			{Limit: hourly.Burst(3), Key: user, MaxInFlight: 1, Counts: func(status int) bool { return status != 500 }},
		}})
		h := build(testapp.App{Policies: []*policy.Policy{p}, Handler: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }})
		for range 3 {
			assert.Panics(t, func() { ask(t, h, nil) }, name)
		}
		assert.Equal(t, 429, ask(t, h, nil).Code, name)
	}
}

// These rules have the handler get another writer and a copy of the request.
func TestSettlingKeepsTheWritersInterfacesAndThePattern(t *testing.T) {
	p := testapp.NewPolicy(t, policy.Config{Rules: []policy.Rule{
		{Limit: hourly, Key: user, Counts: func(int) bool { return true }, Cost: func(keyfunc.Request) int { return 1 }},
	}})
	mux := http.NewServeMux()
	mux.HandleFunc("/users/{id}", func(w http.ResponseWriter, _ *http.Request) {
		assert.Implements(t, (*interface {
			http.Flusher
			http.Hijacker
			io.ReaderFrom
		})(nil), w)
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Time{}))
	})
	server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		nethttp.Middleware(p)(mux).ServeHTTP(w, r)
		_, _ = io.WriteString(w, r.Pattern)
	}))
	assert.Equal(t, answer{200, "/users/{id}", nil}, send(t.Context(), server.Client(), "GET", "http://example.com/users/1", nil))
}

// Enforcing would refuse Ann's second request at the later queue, which a dry run never reaches.
func TestDryRunNamesTheCustomerAndStopsAtTheFirstWait(t *testing.T) {
	for name, build := range testapp.Adapters {
		synctest.Test(t, func(t *testing.T) {
			var events []string
			p := testapp.NewPolicy(t, policy.Config{DryRun: true, Observer: func(e policy.Event) {
				if e.Outcome != policy.Admitted {
					events = append(events, fmt.Sprint(e.Rule, " ", e.Outcome, " ", e.Request.Value("user"), " ", e.Request.URL))
				}
			}, Rules: []policy.Rule{
				{Name: "user", Limit: bucket.PerMinute(1).Queue(1), Key: user}, {Name: "all", Limit: hourly.Burst(2).Queue(1), Key: keyfunc.Global()},
			}})
			h := build(testapp.App{Policies: []*policy.Policy{p}})
			for _, who := range []headers{ann, ann, ann, bob, {"X-User": "cy"}} {
				assert.Equal(t, 200, ask(t, h, who).Code)
			}
			time.Sleep(3 * time.Hour)
			assert.Equal(t, []string{"user delayed ann /orders", "user refused ann /orders", "all delayed cy /orders"}, events, name)
		})
	}
}
