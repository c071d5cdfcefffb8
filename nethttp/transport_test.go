package nethttp_test

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/nethttp"
)

const ms = time.Millisecond

// vendor is an http.Server reached through pipes, since a bubble's clock stands
// still while a socket is read. It answers a path of /busy with 503.
type vendor struct {
	conns  chan net.Conn
	client *http.Client

	mu       sync.Mutex
	arrivals []time.Duration
}

func (v *vendor) Accept() (net.Conn, error) {
	if conn, ok := <-v.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (v *vendor) Close() error   { close(v.conns); return nil }
func (v *vendor) Addr() net.Addr { return &net.UnixAddr{} }

func newVendor(t *testing.T, c nethttp.TransportConfig) *vendor {
	t.Helper()
	v, start := &vendor{conns: make(chan net.Conn)}, time.Now()
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.arrivals = append(v.arrivals, time.Since(start))
		w.Header().Set("Retry-After", "5")
		if r.URL.Path == "/busy" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}
	go func() { _ = server.Serve(v) }()
	t.Cleanup(func() { _ = server.Close() })
	c.Base = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		v.conns <- far
		return near, nil
	}}
	transport, err := nethttp.NewTransport(c)
	require.NoError(t, err)
	v.client = &http.Client{Transport: transport}
	t.Cleanup(v.client.CloseIdleConnections)
	return v
}

func (v *vendor) post(ctx context.Context, url string, body io.Reader) error {
	r, err := http.NewRequestWithContext(ctx, "POST", url, body)
	if err != nil {
		return err
	}
	resp, err := v.client.Do(r)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// atOnce sends the requests in order, none waiting for another's answer.
func (v *vendor) atOnce(t *testing.T, urls ...string) []time.Duration {
	t.Helper()
	var wg sync.WaitGroup
	for _, url := range urls {
		wg.Go(func() { assert.NoError(t, v.post(t.Context(), url, nil)) })
		synctest.Wait()
	}
	wg.Wait()
	return v.arrivals
}

const a, busy = "http://a.test/", "http://a.test/busy"

func TestTransportPacesEachHostOrKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		urls := []string{a, "http://A.test:80/x", "http://b.test/", a}
		v := newVendor(t, nethttp.TransportConfig{Limit: bucket.PerSecond(10)})
		assert.Equal(t, []time.Duration{0, 0, 100 * ms, 200 * ms}, v.atOnce(t, urls...))
		v = newVendor(t, nethttp.TransportConfig{Limit: bucket.PerSecond(10), Key: func(*http.Request) string { return "account" }})
		assert.Equal(t, []time.Duration{0, 100 * ms, 200 * ms, 300 * ms}, v.atOnce(t, urls...))
	})
}

func TestPauseHoldsThoseAlreadyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVendor(t, nethttp.TransportConfig{Limit: bucket.PerSecond(10)})
		assert.Equal(t, []time.Duration{0, 100 * ms, 5100 * ms, 5200 * ms, 5300 * ms}, v.atOnce(t, a, busy, a, a, a))
	})
}

func TestPauseIsCappedAndEndsWithoutABurst(t *testing.T) {
	for _, l := range []bucket.Limit{bucket.PerSecond(10).Burst(10), bucket.PerSecond(10).Strict(), bucket.PerSecond(10).Burst(10).Queue(math.MaxInt32)} {
		synctest.Test(t, func(t *testing.T) {
			v := newVendor(t, nethttp.TransportConfig{Limit: l, MaxPause: 2 * time.Second})
			assert.Equal(t, []time.Duration{0, 0, 2000 * ms, 2100 * ms, 2200 * ms}, v.atOnce(t, busy, a, a, a, "http://b.test/"))
		})
	}
}

// Slots given up after one pause can lie inside the next.
func TestFreedSlotIsNoWayThroughAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVendor(t, nethttp.TransportConfig{Limit: bucket.PerSecond(10)})
		v.atOnce(t, busy)
		leaving, leave := context.WithCancel(t.Context())
		for _, url := range []string{busy, a, a} {
			go func() { _ = v.post(leaving, url, nil) }()
			synctest.Wait()
		}
		time.Sleep(5050 * ms)
		leave()
		time.Sleep(100 * ms)
		assert.Equal(t, []time.Duration{0, 5 * time.Second, 10 * time.Second}, v.atOnce(t, a))
	})
}

type closeRecorder struct {
	io.Reader
	closed bool
}

func (c *closeRecorder) Close() error { c.closed = true; return nil }

func TestTransportHonoursTheContextAndClosesTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVendor(t, nethttp.TransportConfig{Limit: bucket.PerMinute(1)})
		require.NoError(t, v.post(t.Context(), a, nil))
		short, cancelShort := context.WithTimeout(t.Context(), time.Second)
		defer cancelShort()
		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, v.post(short, a, nil), bucket.ErrOverflow)
		body := &closeRecorder{Reader: strings.NewReader("x")}
		require.ErrorIs(t, v.post(cancelled, a, body), context.Canceled)
		assert.True(t, body.closed)
		assert.Equal(t, []time.Duration{0, time.Minute}, v.atOnce(t, a))
	})
}

func TestBadTransportConfig(t *testing.T) {
	_, err := nethttp.NewTransport(nethttp.TransportConfig{MaxPause: -1})
	require.ErrorContains(t, err, "n is 0")
	require.ErrorContains(t, err, "MaxPause is -1ns")
	store, err := bucket.NewMemory(1)
	require.NoError(t, err)
	_, err = nethttp.NewTransport(nethttp.TransportConfig{Limit: bucket.PerSecond(1), Store: store})
	require.ErrorContains(t, err, `name ""`)
}

func TestQueueIsBoundedDuringAndAfterAPause(t *testing.T) {
	for _, l := range []bucket.Limit{bucket.PerSecond(10).Queue(5), bucket.PerSecond(10).Burst(4).Queue(5), bucket.PerSecond(10).Strict().Queue(5)} {
		synctest.Test(t, func(t *testing.T) {
			v := newVendor(t, nethttp.TransportConfig{Limit: l, MaxPause: time.Second})
			var waiting atomic.Int64
			var pausedAt atomic.Pointer[time.Time]
			for i := range 1200 {
				url := a
				if i >= 100 && pausedAt.Load() == nil {
					url = busy
				}
				go func() {
					waiting.Add(1)
					defer waiting.Add(-1)
					var full *bucket.OverflowError
					if err := v.post(t.Context(), url, nil); err != nil && assert.ErrorAs(t, err, &full) {
						assert.Positive(t, full.RetryAfter)
					} else if now := time.Now(); url == busy {
						pausedAt.Store(&now)
					}
				}()
				synctest.Wait()
				require.LessOrEqual(t, waiting.Load(), int64(5), "%v, request %d", l, i)
				time.Sleep(50*ms + time.Microsecond)
			}
			time.Sleep(time.Minute)
			require.NotNil(t, pausedAt.Load())
			v.mu.Lock()
			defer v.mu.Unlock()
			assert.Greater(t, len(v.arrivals), 500, "it goes on at its rate")
		})
	}
}

func TestVendorOfAnotherKindPausesAnUnlimitedTransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVendor(t, nethttp.TransportConfig{Limit: bucket.Unlimited(), Pause: func(resp *http.Response) time.Duration {
			if resp.Request.URL.Path == "/slow-down" {
				return 3 * time.Second
			}
			return 0
		}})
		assert.Equal(t, []time.Duration{0, 0, 0, 3000 * ms, 3001 * ms}, v.atOnce(t, a, busy, a+"slow-down", a, a))

		v = newVendor(t, nethttp.TransportConfig{Limit: bucket.Blocked()})
		require.ErrorContains(t, v.post(t.Context(), a, nil), "Blocked")
	})
}

func TestEverySpellingOfAHostWaitsOutItsPause(t *testing.T) {
	for first, second := range map[string]string{"api.test": "API.test.:080", "[2001:db8::1]:81": "[2001:DB8:0:0::01]:81"} {
		synctest.Test(t, func(t *testing.T) {
			v := newVendor(t, nethttp.TransportConfig{Limit: bucket.PerSecond(10)})
			require.NoError(t, v.post(t.Context(), "http://"+first+"/busy", nil))
			require.NoError(t, v.post(t.Context(), "http://"+second, nil))
			assert.Equal(t, []time.Duration{0, 5 * time.Second}, v.arrivals, second)
		})
	}
}

func TestTransportSpendsAQuotaOnlyOnRequestsThatGoOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVendor(t, nethttp.TransportConfig{Limit: bucket.Daily(4)})
		require.NoError(t, v.post(t.Context(), busy, nil))
		assert.Equal(t, []time.Duration{0, 5000 * ms, 5001 * ms, 5002 * ms}, v.atOnce(t, a, a, a))
		var spent *bucket.OverflowError
		require.ErrorAs(t, v.post(t.Context(), a, nil), &spent)
		assert.Equal(t, 24*time.Hour-5002*ms, spent.RetryAfter)
		time.Sleep(spent.RetryAfter)
		require.NoError(t, v.post(t.Context(), a, nil))
	})
}
