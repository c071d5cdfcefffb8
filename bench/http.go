package main

import (
	"fmt"
	"net/http"
	"sync"

	"github.com/didip/tollbooth/v8"
	tollboothlimiter "github.com/didip/tollbooth/v8/limiter"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/httprate"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5middleware "github.com/labstack/echo/v5/middleware"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/throttled/throttled/v2"
	ululegin "github.com/ulule/limiter/v3/drivers/middleware/gin"
	ululestdlib "github.com/ulule/limiter/v3/drivers/middleware/stdlib"

	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/echomw/echov5"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/internal/testenv/traffic"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

var noContent = traffic.NoContent

// serving calls h with the key as the peer's address.
func serving(name string, h http.Handler) contender { return contender{name, traffic.Requests(h)} }

func httpSection() {
	comparisonHeader()
	for _, keys := range keyCounts[1:] {
		for _, o := range outcomes {
			w := work{name: "net/http, " + keys.name + ", " + o.name, keys: addresses(keys.n, ":50000"), refused: o.quota == shallow}
			compare(w, sync.OnceValue(func() []contender { return httpLimiters(o.quota) }))
		}
	}
}

// namedHandler is a whole server with one library in it. In a list, ours is first.
type namedHandler struct {
	name string
	http.Handler
}

func servingEach(handlers []namedHandler) []contender {
	contenders := make([]contender, len(handlers))
	for i, h := range handlers {
		contenders[i] = serving(h.name, h.Handler)
	}
	return contenders
}

func httpLimiters(q quota) []contender { return servingEach(httpHandlers(q)) }

// httpHandlers key by the peer's address, and send their default headers.
func httpHandlers(q quota) []namedHandler {
	gcra := throttled.HTTPRateLimiterCtx{RateLimiter: q.throttled(), VaryBy: &throttled.VaryBy{RemoteAddr: true}}
	booth := tollbooth.NewLimiter(float64(q.rate()), nil).SetBurst(q.burst).SetIPLookup(tollboothlimiter.IPLookup{Name: "RemoteAddr"})
	return []namedHandler{
		{"leakybucket", nethttp.LeakyBucket(q.ours(), keyfunc.IP())(noContent)},
		{"go-limiter", must(httplimit.NewMiddleware(q.goLimiter(), httplimit.IPKeyFunc())).Handle(noContent)},
		{"httprate", httprate.LimitBy(q.burst, window, httprate.KeyByIP)(noContent)}, //nolint:staticcheck // The peer is the key that we want.
		{"throttled", gcra.RateLimit(noContent)},
		{"ulule", ululestdlib.NewMiddleware(q.ulule()).Handler(noContent)},
		{"tollbooth", tollbooth.HTTPMiddleware(booth)(noContent)},
	}
}

func ginHandlers(q quota) []namedHandler {
	return []namedHandler{
		{"leakybucket", ginServer(ginmw.LeakyBucket(q.ours(), keyfunc.IP()))},
		{"ulule", ginServer(ululegin.NewMiddleware(q.ulule()))},
	}
}

// echoHandlers turn our quota headers off, since echo v4's limiter sends none.
func echoHandlers(q quota) []namedHandler { return echoHandlersOn(echoServer, q) }

func echoGroupHandlers(q quota) []namedHandler { return echoHandlersOn(echoGroup, q) }

func echoHandlersOn(server func(...echo.MiddlewareFunc) http.Handler, q quota) []namedHandler {
	p := must(policy.New(policy.Config{Rules: []policy.Rule{{Limit: q.ours(), Key: keyfunc.IP()}}, Headers: policy.NoHeaders}))
	return []namedHandler{
		{"leakybucket", server(echomw.Middleware(p))},
		{"built-in", server(echomiddleware.RateLimiter(q.echoStore()))},
	}
}

func echo5Handlers(q quota) []namedHandler {
	return []namedHandler{
		{"leakybucket", echo5Server(echov5.LeakyBucket(q.ours(), keyfunc.IP()))},
		{"built-in", echo5Server(echo5middleware.RateLimiter(q.echo5Store()))},
	}
}

// frameworksSection times whole requests, so both sides include the router.
func frameworksSection() {
	comparisonHeader()
	for _, o := range outcomes {
		row := func(name string, handlers func(quota) []namedHandler) {
			w := work{name: name + ", 1,000 keys, " + o.name, keys: addresses(1_000, ":50000"), refused: o.quota == shallow}
			compare(w, func() []contender { return servingEach(handlers(o.quota)) })
		}
		row("gin", ginHandlers)
		row("echo v4, no quota headers", echoHandlers)
		row("echo v4, on a group", echoGroupHandlers)
		row("echo v5", echo5Handlers)
	}
	fmt.Println()
	tableHeader("Router with no limiter, one core", "ns", "Allocs")
	for _, h := range []namedHandler{{"gin", ginServer()}, {"echo v4", echoServer()}, {"echo v5", echo5Server()}} {
		w := work{name: h.name, keys: addresses(1_000, ":50000")}
		if r, _ := measure(w, 1, func() []contender { return []contender{serving(h.name, h.Handler)} }); r != nil {
			fmt.Printf("| %s | %.0f | %.1f |\n", h.name, r[0].ns, r[0].allocs)
		}
	}
}

func ginServer(middleware ...gin.HandlerFunc) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	check(r.SetTrustedProxies(nil))
	r.Use(middleware...)
	r.GET("/users/:id", func(c *gin.Context) { c.Status(http.StatusNoContent) })
	return r
}

func echoServer(middleware ...echo.MiddlewareFunc) http.Handler {
	e := echo.New()
	e.Use(middleware...)
	e.GET("/users/:id", func(c echo.Context) error { return c.NoContent(http.StatusNoContent) })
	return e
}

func echoGroup(middleware ...echo.MiddlewareFunc) http.Handler {
	e := echo.New()
	e.Group("/users", middleware...).GET("/:id", func(c echo.Context) error { return c.NoContent(http.StatusNoContent) })
	return e
}

func echo5Server(middleware ...echo5.MiddlewareFunc) http.Handler {
	e := echo5.New()
	e.Use(middleware...)
	e.GET("/users/:id", func(c *echo5.Context) error { return c.NoContent(http.StatusNoContent) })
	return e
}
