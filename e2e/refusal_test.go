package e2e

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

func TestRefusalCannotBeCached(t *testing.T) {
	for name, build := range testapp.Adapters {
		t.Run(name, func(t *testing.T) {
			h := build(testapp.App{Policies: []*policy.Policy{policy.Must(hourly, keyfunc.Global())}})
			ask := func(h http.Handler) http.Header {
				w := httptest.NewRecorder()
				w.Header().Set("Cache-Control", "public, max-age=300")
				w.Header().Set("CDN-Cache-Control", "max-age=300")
				h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "GET", "/orders", nil))
				return w.Header()
			}
			assert.Equal(t, "public, max-age=300", ask(h).Get("Cache-Control"), "admitted")
			refused := ask(h)
			assert.Equal(t, []string{"no-store"}, refused.Values("Cache-Control"))
			assert.Empty(t, refused.Get("CDN-Cache-Control"))
			// TimeoutHandler hides the headers that were set before it.
			assert.Equal(t, []string{"no-store"}, ask(http.TimeoutHandler(h, time.Minute, "")).Values("Cache-Control"))
		})
	}
}

func TestRefusalsKeepTheirConnections(t *testing.T) {
	eachSiteBehind(t, slices.Collect(maps.Keys(wrappers)), http1, func(s *site) {
		s.start(hourly, time.Minute, mirror)
		s.drain()
		conn := s.dial()
		answers := bufio.NewReader(conn)
		requests := []string{"Content-Length: 300\r\n\r\n" + string(payload(300)), "Content-Length: 300000\r\n\r\n" + string(payload(300_000))}
		if !strings.Contains(s.Name(), "timeout") && !strings.Contains(s.Name(), "both") {
			requests = append(requests, "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nSum: 42\r\n\r\n")
		}
		for _, rest := range append(requests, slices.Repeat(requests[:1], 10)...) {
			_, err := io.WriteString(conn, "POST /orders HTTP/1.1\r\nHost: test\r\n"+rest)
			require.NoError(s, err)
			require.Equal(s, 429, s.status(answers))
		}
	})
}

func TestStalledSenderGetsItsRefusalAndLosesItsConnection(t *testing.T) {
	starts := map[string]string{
		"sized":   "Content-Length: 1000\r\n\r\nab",
		"large":   "Content-Length: 9000000\r\n\r\nab",
		"chunked": "Transfer-Encoding: chunked\r\n\r\n5\r\nab",
		"expect":  "Expect: 100-continue\r\nContent-Length: 1000\r\n\r\n",
	}
	each(t, starts, func(t *testing.T, start string) {
		eachSiteBehind(t, []string{"none", "pooled", "timeout"}, []string{"h1"}, func(s *site) {
			s.start(hourly, 0, mirror)
			s.drain()
			conn := s.stall(start)
			require.NoError(s, conn.SetDeadline(time.Now().Add(3*time.Second)))
			resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
			require.NoError(s, err)
			_ = resp.Body.Close()
			assert.Equal(s, 429, resp.StatusCode)
			assert.True(s, resp.Close)
			if !strings.Contains(s.Name(), "timeout") { // Behind that, only a ReadTimeout can end it.
				synctest.Sleep(time.Second)
				assert.EqualValues(s, 1, s.closed.Load())
			}
		})
	})
}

func TestRefusalOfAStalledSenderBeatsAShortWriteTimeout(t *testing.T) {
	eachSite(t, []string{"h1"}, func(s *site) {
		s.start(hourly, 450*time.Millisecond, mirror)
		s.drain()
		assert.Equal(s, 429, s.status(bufio.NewReader(s.stall("Content-Length: 1000\r\n\r\nab"))))
	})
}

func TestOwnRefusalCannotKeepAConnectionMidBody(t *testing.T) {
	oneSite(t, func(s *site) {
		p := policy.Must(hourly, keyfunc.Global())
		drain(s.T, p, "")
		s.outer = nethttp.Middleware(p, nethttp.OnRefusal(func(w http.ResponseWriter, _ *http.Request, f *policy.Refusal) {
			if assert.NoError(s, http.NewResponseController(w).EnableFullDuplex()) {
				w.Header().Set("Connection", "keep-alive")
				f.Send(w)
			}
		}))
		s.serve(0, 0, mirror)
		conn := s.stall("Content-Length: 1000\r\n\r\n")
		answers := bufio.NewReader(conn)
		require.Equal(s, 429, s.status(answers))
		_, _ = io.WriteString(conn, "GET /users/1 HTTP/1.1\r\nHost: test\r\n\r\n")
		rest, _ := io.ReadAll(answers)
		assert.Empty(s, string(rest))
	})
}

func TestRefusalDoesNotInflateAWholeBomb(t *testing.T) {
	oneSite(t, func(s *site) {
		var inflated atomic.Int64
		s.outer = func(next http.Handler) http.Handler {
			return inflate(afterwards(func(r *http.Request) {
				n, _ := io.Copy(io.Discard, r.Body)
				inflated.Store(16<<20 - n)
			})(next))
		}
		s.start(hourly, 0, mirror)
		s.drain()
		assert.Equal(s, 429, s.post(sized(deflated(make([]byte, 16<<20)))).status)
		assert.Less(s, inflated.Load(), int64(2<<20))
	})
}

func TestReadTimeoutStillEndsAStalledSenderBehindAHiddenWriter(t *testing.T) {
	limits := map[string]bucket.Limit{"refused": hourly, "queued": bucket.Per(1, 500*time.Millisecond).Queue(1)}
	each(t, limits, func(t *testing.T, l bucket.Limit) {
		eachSiteBehind(t, []string{"timeout", "both"}, []string{"h1"}, func(s *site) {
			s.serve(2*time.Second, 0, mirror, policy.Must(l, keyfunc.Global()))
			s.drain()
			conn := s.stall("Content-Length: 1000\r\n\r\nab")
			got, err := io.ReadAll(conn)
			require.NoError(s, err, "the connection ends")
			assert.Equal(s, 2*time.Second, s.elapsed())
			assert.NotContains(s, string(got), "HTTP/1.1 200")
		})
	})
}
