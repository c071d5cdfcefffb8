package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/ratelimit"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestStreamsBothWays(t *testing.T) {
	eachSite(t, protocols, func(s *site) {
		s.start(bucket.Per(1, 500*time.Millisecond).Queue(1), 0, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(s, control.EnableFullDuplex())
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				_, _ = fmt.Fprintln(w, strings.ToUpper(lines.Text()))
				assert.NoError(s, control.Flush())
			}
		})
		s.drain()
		body, upload := io.Pipe()
		r, err := http.NewRequestWithContext(s.Context(), "POST", s.url, io.MultiReader(strings.NewReader("one\n"), body))
		require.NoError(s, err)
		resp, err := s.client.Do(r)
		require.NoError(s, err)
		defer func() { _, _ = upload.Close(), resp.Body.Close() }()
		assert.Equal(s, s.protocol[:2], fmt.Sprint("h", resp.ProtoMajor))
		lines := bufio.NewScanner(resp.Body)
		require.True(s, lines.Scan())
		assert.Equal(s, "ONE", lines.Text())
		for _, line := range []string{"two", "three"} {
			_, err = fmt.Fprintln(upload, line)
			require.NoError(s, err)
			require.True(s, lines.Scan())
			assert.Equal(s, strings.ToUpper(line), lines.Text())
		}
		require.NoError(s, upload.Close())
		assert.False(s, lines.Scan())
	})
}

func TestWebSocket(t *testing.T) {
	eachSite(t, http1, func(s *site) {
		s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), 0, func(w http.ResponseWriter, r *http.Request) {
			if conn, err := websocket.Accept(w, r, nil); assert.NoError(s, err) {
				kind, message, _ := conn.Read(r.Context())
				assert.NoError(s, conn.Write(r.Context(), kind, bytes.ToUpper(message)))
				_ = conn.CloseNow()
			}
		})
		s.drain()
		conn, _, err := websocket.Dial(s.Context(), s.url, &websocket.DialOptions{HTTPClient: s.client}) //nolint:bodyclose // Dial owns it.
		require.NoError(s, err)
		defer func() { _ = conn.CloseNow() }()
		require.NoError(s, conn.Write(s.Context(), websocket.MessageText, []byte("hello")))
		_, message, err := conn.Read(s.Context())
		require.NoError(s, err)
		assert.Equal(s, "HELLO", string(message))
	})
}

func TestShutdownEndsOnceTheQueueHasDrained(t *testing.T) {
	eachSite(t, protocols, func(s *site) {
		s.start(bucket.PerSecond(1).Queue(2), 0, mirror)
		require.Equal(s, 200, send(s.Context(), s.client, "GET", s.url, nil).status)
		answers := make(chan answer, 2)
		for range 2 {
			go func() { answers <- send(s.Context(), s.client, "POST", s.url, strings.NewReader("x")) }()
		}
		s.requireWaiting(2)
		require.NoError(s, s.server.Config.Shutdown(s.Context()))
		assert.Zero(s, s.policy.Waiting())
		for range 2 {
			assert.Equal(s, answer{200, "x", nil}, <-answers)
		}
	})
}

func TestClientThatLeftNeverReachesTheHandler(t *testing.T) {
	eachSiteBehind(t, []string{"none", "limited", "timeout"}, protocols, func(s *site) {
		var handled atomic.Int64
		s.start(hourly.Queue(1), 0, func(http.ResponseWriter, *http.Request) { handled.Add(1) })
		s.drain()
		for _, body := range []io.Reader{nil, sized(payload(10)), sized(payload(1 << 20)), chunked(payload(1 << 20))} {
			ctx, hangUp := context.WithCancel(s.Context())
			done := make(chan answer)
			go func() { done <- send(ctx, s.client, "POST", s.url, body) }()
			time.Sleep(time.Second)
			s.requireWaiting(1) // The queue's one place is free again each time.
			hangUp()
			require.ErrorIs(s, (<-done).err, context.Canceled)
			s.requireWaiting(0)
		}
		synctest.Sleep(2 * time.Hour)
		assert.Zero(s, handled.Load())
	})
}

func TestIdleFromLimiterStartsAStreamAtOnce(t *testing.T) {
	eachSiteBehind(t, []string{"none", "limited"}, plain, func(s *site) {
		p, err := policy.FromLimiter(ratelimit.New(100), bucket.PerSecond(100).Queue(5))
		require.NoError(s, err)
		s.serve(0, 0, func(w http.ResponseWriter, r *http.Request) {
			assert.Zero(s, s.elapsed())
			mirror(w, r)
		}, p)
		body, upload := io.Pipe()
		time.AfterFunc(5*time.Second, func() { _ = upload.Close() })
		assert.Equal(s, answer{200, "one", nil}, s.post(io.MultiReader(strings.NewReader("one"), body)))
	})
}

// The handler never reads the stream, so the limiter's read is still under way when it returns.
func TestHandlerMayLeaveAStreamUnread(t *testing.T) {
	eachSite(t, protocols, func(s *site) {
		s.outer = afterwards(func(r *http.Request) { _ = r.Clone(r.Context()) })
		s.start(bucket.Per(1, 500*time.Millisecond).Queue(1), 0, func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(s, control.EnableFullDuplex())
			_, _ = io.WriteString(w, "enough")
			assert.NoError(s, control.Flush())
		})
		s.drain()
		if strings.HasPrefix(s.protocol, "h1") {
			conn := s.stall("Transfer-Encoding: chunked\r\n\r\n1000\r\n")
			answers := bufio.NewReader(conn)
			require.Equal(s, 200, s.status(answers))
			_, _ = conn.Write(decoys[:0x1000])
			more, _ := answers.ReadString('\n')
			assert.Empty(s, more, "the rest of the chunk is not a request")
			return
		}
		body, upload := io.Pipe()
		defer func() { _ = upload.Close() }()
		go func() { _, _ = io.WriteString(upload, "one") }()
		assert.Equal(s, answer{200, "enough", nil}, s.post(body))
	})
}

func TestUpgradeKeepsTheBytesThatFollowIt(t *testing.T) {
	eachSite(t, http1, func(s *site) {
		s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), 0, func(w http.ResponseWriter, _ *http.Request) {
			if conn, buffered, err := http.NewResponseController(w).Hijack(); assert.NoError(s, err) {
				line, _ := buffered.ReadString('\n')
				_, _ = io.WriteString(conn, strings.ToUpper(line))
				_ = conn.Close()
			}
		})
		s.drain()
		got, err := io.ReadAll(s.stall("Connection: Upgrade\r\nUpgrade: tcp\r\nTransfer-Encoding: chunked\r\n\r\nraw\n"))
		require.NoError(s, err)
		assert.Equal(s, "RAW\n", string(got))
	})
}

// The uploads need five times the connection's window, and outwait the ReadTimeout.
func TestQueuedUploadsShareAnHTTP2Connection(t *testing.T) {
	body := payload(256 << 10)
	eachSiteBehind(t, []string{"none", "limited"}, []string{"h2c"}, func(s *site) {
		p, err := policy.New(policy.Config{Rules: []policy.Rule{{
			Limit: bucket.PerSecond(8).Queue(20), Key: keyfunc.Global(),
			When: func(r keyfunc.Request) bool { return r.URL.Path != "/users/1" },
		}}})
		require.NoError(s, err)
		s.serve(time.Second, 0, func(w http.ResponseWriter, r *http.Request) {
			if got, err := io.ReadAll(r.Body); err != nil || !bytes.Equal(got, body) {
				w.WriteHeader(http.StatusBadRequest)
			}
		}, p)
		other := func() int { return send(s.Context(), s.client, "POST", s.origin+"/users/1", sized(body)).status }
		require.Equal(s, 200, other())
		counts := make(chan map[int]int)
		go func() {
			counts <- atOnce(20, func(i int) answer { return s.post([]io.Reader{sized(body), chunked(body)}[i%2]) })
		}()
		s.requireWaiting(19)
		assert.Equal(s, 200, other())
		assert.Equal(s, 19, p.Waiting(), "the other route is answered before the next turn")
		assert.Equal(s, map[int]int{200: 20}, <-counts)
		assert.EqualValues(s, 1, s.opened.Load())
	})
}
