package e2e

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestWaitIsNotTakenOutOfServerTimeouts(t *testing.T) {
	bodies := map[string][]byte{"none": nil, "small": payload(32 << 10), "large": payload(1<<20 + 64<<10)}
	each(t, bodies, func(t *testing.T, body []byte) {
		want := fmt.Sprint(crc32.ChecksumIEEE(body), nil, nil)
		each(t, framings, func(t *testing.T, frame func([]byte) io.Reader) {
			eachSite(t, protocols, func(s *site) {
				s.start(bucket.Per(1, 4*time.Second).Queue(1), 3*time.Second, func(w http.ResponseWriter, r *http.Request) {
					sum := crc32.NewIEEE()
					_, err := io.Copy(sum, r.Body)
					_, _ = fmt.Fprint(w, sum.Sum32(), err, r.Context().Err())
				})
				s.drain()
				assert.Equal(s, answer{200, want, nil}, s.post(frame(body)))
				assert.Equal(s, 4*time.Second, s.elapsed())
			})
		})
	})
}

func TestServerTimeoutsStillApplyAfterTheWait(t *testing.T) {
	eachSiteBehind(t, []string{"none", "limited"}, http1, func(s *site) {
		failed := make(chan error, 1)
		s.start(bucket.Per(1, 400*time.Millisecond).Queue(1), 300*time.Millisecond, func(_ http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			failed <- err
		})
		s.drain()
		s.stall("Content-Length: 2000000\r\n\r\nab")
		require.ErrorContains(s, <-failed, "timeout")
		assert.Equal(s, 700*time.Millisecond, s.elapsed(), "the wait, and then the whole timeout")
	})
}

func TestHandlerMayOutlastReadTimeoutOnceTheBodyIsRead(t *testing.T) {
	const timeout = 1200 * time.Millisecond
	readers := map[string]wrapper{
		"by the handler": limitSize,
		"and dropped":    before(func(r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }),
		"and put back": before(func(r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
		}),
	}
	each(t, map[string][]byte{"small": payload(100 << 10), "large": payload(1<<20 + 1)}, func(t *testing.T, body []byte) {
		each(t, readers, func(t *testing.T, outer wrapper) {
			eachSite(t, []string{"h1"}, func(s *site) {
				s.outer = outer
				s.serve(timeout, 0, func(w http.ResponseWriter, r *http.Request) {
					if strings.Contains(s.Name(), "handler") {
						_, _ = io.Copy(io.Discard, r.Body)
					}
					time.Sleep(timeout + 200*time.Millisecond)
					_, _ = fmt.Fprint(w, r.Context().Err())
				}, policy.Must(bucket.Per(1, 700*time.Millisecond).Queue(1), keyfunc.Global()))
				s.drain()
				assert.Equal(s, answer{200, "<nil>", nil}, s.post(sized(body)))
			})
		})
	})
}

// TimeoutHandler hides the deadlines, so the server's timeouts run on during a wait.
func TestHandlerRunsOnlyIfItCanBeAnswered(t *testing.T) {
	const timeout = 2 * time.Second
	queue := func(interval time.Duration) *policy.Policy {
		return policy.Must(bucket.Per(1, interval).Queue(10), keyfunc.Global())
	}
	type setting struct {
		read, write time.Duration
		size        int
		stacked     bool
		served      int // those whose turns come within half of the timeout
	}
	each(t, map[string]setting{
		"write":   {write: timeout, size: 10, served: 3},
		"stacked": {write: timeout, size: 10, stacked: true, served: 2},
		"read":    {read: timeout, size: 1<<20 + 1, served: 3},
	}, func(t *testing.T, c setting) {
		body := payload(c.size)
		eachSiteBehind(t, []string{"timeout"}, []string{"h1"}, func(s *site) {
			policies := []*policy.Policy{queue(450 * time.Millisecond)}
			if c.stacked {
				policies = append(policies, queue(900*time.Millisecond))
			}
			var ran atomic.Int64
			s.serve(c.read, c.write, func(w http.ResponseWriter, r *http.Request) {
				if ran.Add(1); c.stacked {
					time.Sleep(timeout / 4)
				}
				if _, err := io.Copy(io.Discard, r.Body); err != nil {
					w.WriteHeader(http.StatusBadRequest)
				}
			}, policies...)
			counts := atOnce(8, func(int) answer { return s.post(sized(body)) })
			assert.Equal(s, map[int]int{200: c.served, 429: 8 - c.served}, counts)
			assert.EqualValues(s, c.served, ran.Load())
		})
	})
}
