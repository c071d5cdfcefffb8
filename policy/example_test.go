package policy_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"go.uber.org/ratelimit"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

func ExampleNew() {
	p, err := policy.New(policy.Config{Rules: []policy.Rule{
		{Name: "address", Limit: bucket.PerMinute(600), Key: keyfunc.IP()},
		{Name: "user", Limit: bucket.PerHour(1), Key: keyfunc.Value("user")},
		{Name: "writes", Limit: bucket.PerSecond(50).Queue(200), Key: keyfunc.Global(), When: policy.Writes},
	}})
	if err != nil {
		log.Fatal(err)
	}
	server := nethttp.Middleware(p)(http.NotFoundHandler())
	get(server, "/")
	fmt.Print(get(server, "/").Body)
	// Output: {"title":"Too Many Requests","status":429,"violated-policies":["user"]}
}

// get sends a request from the user "alice", as authentication would leave it.
func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w, ctx := httptest.NewRecorder(), context.WithValue(context.Background(), "user", "alice") //nolint:staticcheck,revive // gin's and echo's keys are strings.
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil))
	return w
}

func mustNew(rules ...policy.Rule) *policy.Policy {
	p, err := policy.New(policy.Config{Rules: rules})
	if err != nil {
		log.Fatal(err)
	}
	return p
}

func ExampleRule_maxInFlight() {
	p := mustNew(policy.Rule{Limit: bucket.Unlimited(), Key: keyfunc.Global(), MaxInFlight: 1})
	var server http.Handler
	server = nethttp.Middleware(p)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		fmt.Println("meanwhile:", get(server, "/").Code)
	}))
	fmt.Println("itself:", get(server, "/").Code)
	// Output:
	// meanwhile: 429
	// itself: 200
}

func ExampleRule_counts() {
	p := mustNew(policy.Rule{Limit: bucket.PerHour(1), Key: keyfunc.IP(), Counts: func(status int) bool { return status != 404 }})
	server := nethttp.Middleware(p)(http.NotFoundHandler())
	fmt.Println(get(server, "/").Code, get(server, "/").Code)
	// Output: 404 404
}

func ExampleSetCost() {
	p := mustNew(policy.Rule{Name: "tokens", Limit: bucket.PerHour(100), Key: keyfunc.IP(), Cost: func(keyfunc.Request) int { return 60 }})
	server := nethttp.Middleware(p)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		policy.SetCost(r.Context(), "tokens", 15)
	}))
	for range 2 {
		fmt.Println(get(server, "/").Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 40
	// 25
}

func ExampleExceptPaths() {
	notOurs, err := keyfunc.ExceptAddresses(keyfunc.IPConfig{}, "10.0.0.0/8")
	if err != nil {
		log.Fatal(err)
	}
	when := policy.All(policy.ExceptPaths("/healthz", "/static/*"), notOurs)
	server := nethttp.Middleware(mustNew(policy.Rule{Limit: bucket.PerHour(1), Key: keyfunc.IP(), When: when}))(http.NotFoundHandler())
	fmt.Println(get(server, "/").Code, get(server, "/").Code, get(server, "/healthz").Code)
	// Output: 404 429 404
}

func ExamplePolicy_Limiter() {
	ctx, p := context.Background(), mustNew(policy.Rule{Name: "api", Limit: bucket.PerHour(1), Key: keyfunc.First(keyfunc.Value("user"), keyfunc.IP())})
	server := nethttp.Middleware(p)(http.NotFoundHandler())
	get(server, "/")

	limiter, key, err := p.Limiter(ctx, "api", policy.Caller{Values: map[any]any{"user": "alice"}})
	if err != nil {
		log.Fatal(err)
	}
	quota, peekErr := limiter.Peek(ctx, key)
	resetErr := limiter.Reset(ctx, key)

	fmt.Println(quota.Remaining, peekErr, resetErr, get(server, "/").Code)
	// Output: 0 <nil> <nil> 404
}

func ExamplePolicy_SendQuotas() {
	p := mustNew(policy.Rule{Name: "api", Limit: bucket.Unlimited(), Key: keyfunc.Value("user")})
	fmt.Print(get(nethttp.Quotas(p), "/rate_limit").Body)
	// Output: {"quotas":[{"rule":"api","limit":"unlimited"}]}
}

func ExampleEvent() {
	observer := func(e policy.Event) {
		if e.Outcome == policy.Refused {
			fmt.Println(e.Rule, "would refuse", e.Request.Value("user"))
		}
	}
	p, err := policy.New(policy.Config{
		Rules:  []policy.Rule{{Name: "api", Limit: bucket.PerHour(1), Key: keyfunc.Value("user")}},
		DryRun: true, Observer: observer,
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		get(nethttp.Middleware(p)(http.NotFoundHandler()), "/")
	}
	// Output: api would refuse alice
}

func ExampleFromLimiter() {
	shared := ratelimit.New(50)
	p, err := policy.FromLimiter(shared, bucket.PerSecond(50).Queue(200))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Admit(httptest.NewRecorder(), keyfunc.Request{Request: &http.Request{}}) == nil)
	// Output: true
}

func ExamplePolicy_SetRules() {
	rules := []policy.Rule{{Name: "api", Limit: bucket.PerHour(100), Key: keyfunc.Value("user")}}
	p := mustNew(rules...)
	server := nethttp.Middleware(p)(http.NotFoundHandler())
	fmt.Println(get(server, "/").Header().Get("X-RateLimit-Remaining"))

	rules[0].Limit = bucket.PerHour(50)
	if err := p.SetRules(rules); err != nil {
		log.Fatal(err)
	}
	fmt.Println(get(server, "/").Header().Get("X-RateLimit-Remaining"))
	// Output:
	// 99
	// 48
}

func ExamplePolicy_Drain() {
	p := policy.Must(bucket.PerHour(1).Queue(10), keyfunc.Global())
	server := nethttp.Middleware(p)(http.NotFoundHandler())
	p.Drain()
	fmt.Println("with no wait:", get(server, "/").Code)
	fmt.Println("in the queue:", get(server, "/").Code)
	// Output:
	// with no wait: 404
	// in the queue: 503
}
