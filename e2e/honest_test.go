package e2e

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

// Each call overlaps the next two, so that no refund is of the newest charge. In a bubble
// they come a second apart and use 30% of the rate. On Redis they use half of the Burst.
func TestSettlingLowerGivesBackUnderAQueue(t *testing.T) {
	eachSiteAndStore(t, []string{"h1"}, func(s *site, store bucket.Store) {
		calls, pause := 100, time.Duration(0)
		if s.inBubble() {
			calls, pause = 600, time.Second
		}
		running, ends := make(chan chan struct{}, calls), s.reportEnds()
		s.serve(0, 0, func(_ http.ResponseWriter, r *http.Request) {
			finish := make(chan struct{})
			running <- finish
			select {
			case <-finish:
			case <-r.Context().Done():
			}
			policy.SetCost(r.Context(), "tokens", 50)
		}, testapp.NewPolicy(s.T, policy.Config{
			Store: store,
			Rules: []policy.Rule{{
				Name: "tokens", Limit: bucket.PerMinute(10000).Burst(10000).Queue(5000), Key: userHeader,
				Cost: func(keyfunc.Request) int { return 1000 },
			}},
			Observer: func(e policy.Event) { assert.Zero(s, e.Delay) },
		}))
		var open []chan struct{}
		for i := range calls {
			go do(s.client, s.request(s.Context(), "ann", nil))
			select {
			case finish := <-running:
				open = append(open, finish)
			case <-ends:
				s.Fatalf("call %d was refused", i)
			}
			require.False(s, s.Failed(), "call %d waited", i)
			if time.Sleep(pause); len(open) == 3 {
				close(open[0])
				open = open[1:]
				<-ends
			}
		}
	})
}

func TestClientThatHeedsTheHeadersGetsTheRateOfAQueue(t *testing.T) {
	eachSiteAndStore(t, []string{"h1"}, func(s *site, store bucket.Store) {
		calls := 5
		if s.inBubble() {
			calls = 250
		}
		s.enforce(store, mirror, policy.Rule{Name: "api", Limit: bucket.PerSecond(50).Queue(200), Key: userHeader})
		for i := range calls {
			resp, err := s.client.Do(s.request(s.Context(), "ann", nil))
			require.NoError(s, err)
			require.NoError(s, resp.Body.Close())
			require.Equal(s, 200, resp.StatusCode)
			require.Equal(s, "201", resp.Header.Get("X-RateLimit-Limit"))
			remaining := resp.Header.Get("X-RateLimit-Remaining")
			require.Contains(s, []string{"200", "199"}[:min(i+1, 2)], remaining, "it is never told to sleep until the reset")
		}
		if s.inBubble() {
			assert.Equal(s, time.Duration(calls-1)*20*time.Millisecond, s.elapsed())
		}
	})
}

// The waiters' bodies would fill the connection's window, and leave none for the one that runs.
func TestLargeUploadsWaitForAPlaceOnOneHTTP2Connection(t *testing.T) {
	body := payload(4 << 20)
	eachSiteAndStore(t, []string{"h2c"}, func(s *site, store bucket.Store) {
		var first sync.Once
		s.enforce(store, func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength > 0 {
				first.Do(func() { time.Sleep(100 * time.Millisecond) })
			}
			n, err := io.Copy(io.Discard, r.Body)
			_, _ = fmt.Fprint(w, n, err)
		}, policy.Rule{Name: "uploads", Limit: bucket.PerSecond(100).Queue(2000), Key: keyfunc.Global(), MaxInFlight: 1})
		require.Equal(s, 200, s.post(nil).status)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { assert.Equal(s, answer{200, fmt.Sprint(len(body), nil), nil}, s.post(sized(body))) })
		}
		wg.Wait()
		assert.EqualValues(s, 1, s.opened.Load())
	})
}
