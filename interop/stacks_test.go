package interop_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"time"

	gingzip "github.com/gin-contrib/gzip"
	gintimeout "github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/gorilla/handlers"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5middleware "github.com/labstack/echo/v5/middleware"

	"github.com/leakybucket/leakybucket/chimw"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/echomw/echov5"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

// layered is POST / behind a framework's own middleware, with the limiter among it.
type layered struct {
	layers  []string // of "limiter", "gzip", "timeout" and "recovery", outermost first
	policy  *policy.Policy
	timeout time.Duration
	handler http.Handler

	upstream  *url.URL // if set, a proxy takes the handler's place
	transport http.RoundTripper
}

var frameworks = map[string]func(layered) http.Handler{
	"nethttp": layered.onNetHTTP, "chi": layered.onChi, "gin": layered.onGin, "echo4": layered.onEcho4, "echo5": layered.onEcho5,
}

var silent = log.New(io.Discard, "", 0)

func inOrder[M any](layers []string, middleware map[string]M) (chain []M) {
	for _, name := range layers {
		chain = append(chain, middleware[name])
	}
	return chain
}

// innermost is for the frameworks that have no proxy of their own.
func (l layered) innermost() http.Handler {
	if l.upstream == nil {
		return l.handler
	}
	proxy := httputil.NewSingleHostReverseProxy(l.upstream)
	proxy.Transport, proxy.ErrorLog = l.transport, silent
	return proxy
}

func (l layered) onNetHTTP() http.Handler {
	h := l.innermost()
	for _, wrap := range slices.Backward(inOrder(l.layers, map[string]func(http.Handler) http.Handler{
		"limiter":  nethttp.Middleware(l.policy),
		"gzip":     handlers.CompressHandler,
		"timeout":  func(next http.Handler) http.Handler { return http.TimeoutHandler(next, l.timeout, "") },
		"recovery": handlers.RecoveryHandler(handlers.RecoveryLogger(silent)),
	})) {
		h = wrap(h)
	}
	return h
}

func (l layered) onChi() http.Handler {
	r := chi.NewRouter()
	r.Use(inOrder(l.layers, map[string]func(http.Handler) http.Handler{
		"limiter":  chimw.Middleware(l.policy),
		"gzip":     chimiddleware.Compress(1),
		"timeout":  chimiddleware.Timeout(l.timeout),
		"recovery": chimiddleware.Recoverer,
	})...)
	r.Method("POST", "/", l.innermost())
	return r
}

func (l layered) onGin() http.Handler {
	r, timeout := gin.New(), gintimeout.New(gintimeout.WithTimeout(l.timeout))
	if i := slices.Index(l.layers, "timeout"); i >= 0 && l.timeout < longTimeout {
		// As it fires, it races with gin's own gzip and recovery if they are inside it.
		l.layers = slices.Concat(l.layers[:i], l.layers[i+1:], []string{"timeout"})
	}
	r.Use(inOrder(l.layers, map[string]gin.HandlerFunc{
		"limiter": ginmw.Middleware(l.policy),
		"gzip":    gingzip.Gzip(gingzip.BestSpeed),
		"timeout": func(c *gin.Context) { // It leaves its spent writer behind, which makes gzip cut the answer short.
			w := c.Writer
			timeout(c)
			c.Writer = w
		},
		"recovery": gin.RecoveryWithWriter(io.Discard),
	})...)
	h := l.innermost()
	r.POST("/", func(c *gin.Context) {
		var w http.ResponseWriter = c.Writer
		if slices.Contains(l.layers, "timeout") { // That keeps the answer back, but would let a flush through before it.
			w = struct{ http.ResponseWriter }{w}
		}
		h.ServeHTTP(w, c.Request)
	})
	return r
}

func (l layered) onEcho4() http.Handler {
	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	e.Use(inOrder(l.layers, map[string]echo.MiddlewareFunc{
		"limiter":  echomw.Middleware(l.policy),
		"gzip":     echomiddleware.GzipWithConfig(echomiddleware.GzipConfig{Level: 1}),
		"timeout":  echomiddleware.ContextTimeout(l.timeout),
		"recovery": echomiddleware.Recover(),
	})...)
	if l.upstream != nil {
		e.Use(echomiddleware.ProxyWithConfig(echomiddleware.ProxyConfig{
			Balancer: echomiddleware.NewRoundRobinBalancer([]*echomiddleware.ProxyTarget{{URL: l.upstream}}), Transport: l.transport,
		}))
	}
	e.POST("/", echo.WrapHandler(l.handler))
	return e
}

func (l layered) onEcho5() http.Handler {
	e := echo5.New()
	e.Logger = testapp.Quiet
	e.Use(inOrder(l.layers, map[string]echo5.MiddlewareFunc{
		"limiter":  echov5.Middleware(l.policy),
		"gzip":     echo5middleware.GzipWithConfig(echo5middleware.GzipConfig{Level: 1}),
		"timeout":  echo5middleware.ContextTimeout(l.timeout),
		"recovery": echo5middleware.Recover(),
	})...)
	if l.upstream != nil {
		e.Use(echo5middleware.ProxyWithConfig(echo5middleware.ProxyConfig{
			Balancer: echo5middleware.NewRoundRobinBalancer([]*echo5middleware.ProxyTarget{{URL: l.upstream}}), Transport: l.transport,
		}))
	}
	e.POST("/", echo5.WrapHandler(l.handler))
	return e
}
