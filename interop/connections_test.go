package interop_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	gingzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/gorilla/handlers"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/chimw"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
)

// stack is a route behind middleware that wraps the writer, the body or both.
type stack struct {
	inflates bool
	build    func(bucket.Limit, http.HandlerFunc) http.Handler
}

func ginStack(compress gin.HandlerFunc) func(bucket.Limit, http.HandlerFunc) http.Handler {
	return func(l bucket.Limit, h http.HandlerFunc) http.Handler {
		r := gin.New()
		r.POST("/", compress, ginmw.LeakyBucket(l, keyfunc.Global()), gin.WrapF(h))
		return r
	}
}

var stacks = map[string]stack{
	"gin gzip":          {false, ginStack(gingzip.Gzip(gingzip.BestSpeed))},
	"gin gzip, inflate": {true, ginStack(gingzip.Gzip(gingzip.BestSpeed, gingzip.WithDecompressFn(gingzip.DefaultDecompressHandle)))},
	"echo": {true, func(l bucket.Limit, h http.HandlerFunc) http.Handler {
		e := echo.New()
		e.Use(echomiddleware.BodyLimit("2M"), echomiddleware.Decompress(), echomiddleware.Gzip(), echomw.LeakyBucket(l, keyfunc.Global()))
		e.POST("/", echo.WrapHandler(h))
		return e
	}},
	"chi": {false, func(l bucket.Limit, h http.HandlerFunc) http.Handler {
		r := chi.NewRouter()
		r.Use(chimiddleware.RequestSize(2<<20), chimiddleware.Compress(1), chimw.LeakyBucket(l, keyfunc.Global()))
		r.Post("/", h)
		return r
	}},
	"gorilla": {false, func(l bucket.Limit, h http.HandlerFunc) http.Handler {
		return handlers.LoggingHandler(io.Discard, handlers.CompressHandler(nethttp.LeakyBucket(l, keyfunc.Global())(h)))
	}},
}

// Eight writes arrive together, and the last would wait for three times the server's timeouts.
func TestWriteRunsOnlyIfItIsAnswered(t *testing.T) {
	text := strings.Repeat("order ", 20_000)
	var deflated bytes.Buffer
	z := gzip.NewWriter(&deflated)
	_, _ = io.WriteString(z, text)
	require.NoError(t, z.Close())

	for name, s := range stacks {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var ran, answered, refused atomic.Int64
				server := httptest.NewTestServer(t, s.build(bucket.PerSecond(2).Queue(10), func(w http.ResponseWriter, r *http.Request) {
					ran.Add(1)
					body, err := io.ReadAll(r.Body)
					_, _ = fmt.Fprint(w, string(body) == text, err)
				}))
				server.Config.ReadTimeout, server.Config.WriteTimeout = 1200*time.Millisecond, 1200*time.Millisecond
				client := server.Client()
				var clients sync.WaitGroup
				for range 8 {
					r, err := http.NewRequestWithContext(t.Context(), "POST", server.URL, strings.NewReader(text))
					require.NoError(t, err)
					if s.inflates {
						r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(deflated.Bytes())), int64(deflated.Len())
						r.Header.Set("Content-Encoding", "gzip")
					}
					clients.Go(func() {
						resp, err := client.Do(r)
						if err != nil {
							t.Error(err)
							return
						}
						defer func() { _ = resp.Body.Close() }()
						assert.False(t, resp.Close, "the connection is kept")
						if body, _ := io.ReadAll(resp.Body); resp.StatusCode == http.StatusTooManyRequests {
							refused.Add(1)
						} else if assert.Equal(t, "true <nil>", string(body)) {
							answered.Add(1)
						}
					})
				}
				clients.Wait()
				assert.Equal(t, ran.Load(), answered.Load())
				assert.EqualValues(t, 8, answered.Load()+refused.Load())
				if name == "gin gzip" {
					assert.EqualValues(t, 2, answered.Load(), "those whose turns come within half of the timeout")
				} else {
					assert.Zero(t, refused.Load(), "this writer can be unwrapped, so the timeouts stop")
				}
			})
		})
	}
}
