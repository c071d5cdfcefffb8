package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

// Were the connection kept, the rest of the body would be read as the next request.
func TestAbandonedBodyIsNeverServedAsARequest(t *testing.T) {
	const tail = "GET /users/1 HTTP/1.1\r\nHost: test\r\n\r\n"
	// Closing a body skips 256 KiB of it, after whatever was read ahead.
	for _, ahead := range []int{66 << 10, 1<<20 + 1} {
		eachSite(t, http1, func(s *site) {
			var handled atomic.Int64
			s.start(bucket.Per(1, 500*time.Millisecond).Queue(1), 0, func(w http.ResponseWriter, r *http.Request) {
				handled.Add(1)
				_ = r.Body.Close()
				w.Header().Set("Connection", "keep-alive")
			})
			s.drain()
			body := append(payload(ahead+256<<10), tail...)
			conn := s.stall(fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n", len(body)))
			go func() { _, _ = conn.Write(append(body, "\r\n0\r\n\r\n"...)) }()
			require.NoError(s, conn.SetReadDeadline(time.Now().Add(2*time.Second)))
			answers, _ := io.ReadAll(conn)
			assert.Equal(s, 1, bytes.Count(answers, []byte("HTTP/1.1 ")), "%s", answers)
			assert.EqualValues(s, 1, handled.Load())
		})
	}
}

// The server writes the trailers on whichever goroutine reads the body's end.
func TestTrailersArriveAsTheHandlerClonesTheRequest(t *testing.T) {
	eachSite(t, protocols, func(s *site) {
		started, sent := make(chan struct{}), make(chan struct{})
		s.start(bucket.Per(1, 1500*time.Millisecond).Queue(1), 0, func(w http.ResponseWriter, r *http.Request) {
			close(started)
			<-sent
			for range 100 {
				assert.Empty(s, r.Clone(r.Context()).Trailer.Get("Sum"), "before the body has been read")
				runtime.Gosched()
			}
			synctest.Wait()
			assert.Empty(s, r.Trailer.Get("Sum"), "the end has been read ahead")
			mirror(w, r)
			_, _ = io.WriteString(w, r.Trailer.Get("Sum"))
		})
		s.drain()
		body, upload := io.Pipe()
		r, err := http.NewRequestWithContext(s.Context(), "POST", s.url, io.MultiReader(strings.NewReader("body "), body))
		require.NoError(s, err)
		r.Trailer = http.Header{"Sum": {"42"}}
		go func() {
			<-started
			_ = upload.Close()
			close(sent)
		}()
		assert.Equal(s, answer{200, "body 42", nil}, do(s.client, r))
	})
}

func TestSenderThatPausesIsServedAndOneThatStallsIsRefused(t *testing.T) {
	eachSiteBehind(t, []string{"none", "pooled"}, http1, func(s *site) {
		s.start(bucket.Per(1, 500*time.Millisecond).Queue(2), 0, mirror)
		s.drain()
		paused := s.stall("Content-Length: 4\r\n\r\nab")
		s.requireWaiting(1)
		stalled := s.stall("Content-Length: 4\r\n\r\nab")
		time.Sleep(time.Second)
		_, err := io.WriteString(paused, "cd")
		require.NoError(s, err)
		assert.Equal(s, 200, s.status(bufio.NewReader(paused)))
		assert.Equal(s, 1500*time.Millisecond, s.elapsed(), "it missed its turn, and took the next that was free")
		assert.Equal(s, answer{200, "prompt", nil}, send(s.Context(), s.client, "POST", s.url, strings.NewReader("prompt")))
		rest, err := io.ReadAll(stalled)
		require.NoError(s, err, "the connection ends")
		assert.Contains(s, string(rest), "HTTP/1.1 429")
		assert.Equal(s, 3500*time.Millisecond, s.elapsed(), "its turn, two seconds of grace, and half of one to close")
		assert.Zero(s, s.policy.Waiting())
	})
}

func TestContinueIsSentAfterTheWait(t *testing.T) {
	eachSite(t, http1, func(s *site) {
		s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), 0, mirror)
		s.drain()
		conn := s.stall("Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
		reader := bufio.NewReader(conn)
		assert.Equal(s, 100, s.status(reader))
		assert.Equal(s, 300*time.Millisecond, s.elapsed())
		_, err := io.WriteString(conn, "ab")
		require.NoError(s, err)
		assert.Equal(s, 200, s.status(reader))
	})
}

func TestBodyIsHandedOnIntact(t *testing.T) {
	sizes := []int{1, 4096, 70_000, 1 << 20, 1<<20 + 1, 2 << 20}
	all := payload(slices.Max(sizes))
	eachSiteBehind(t, []string{"none", "both", "pooled"}, plain, func(s *site) {
		// The second policy takes the body over from the first.
		limit := bucket.PerSecond(20).Queue(20)
		s.serve(time.Minute, time.Minute, func(w http.ResponseWriter, r *http.Request) {
			got, err := io.ReadAll(r.Body)
			_, _ = fmt.Fprint(w, len(got), bytes.HasPrefix(all, got), err)
		}, policy.Must(limit, keyfunc.Global()), policy.Must(bucket.PerSecond(10).Queue(20), keyfunc.Global()))
		s.drain()
		for i := range 2 * len(sizes) {
			size, frame := sizes[i/2], []func([]byte) io.Reader{sized, chunked}[i%2]
			assert.Equal(s, answer{200, fmt.Sprint(size, true, nil), nil}, s.post(frame(all[:size])))
		}
		assert.EqualValues(s, 1, s.opened.Load())
	})
}

func TestCompressedBodyIsHandedOnIntact(t *testing.T) {
	for _, size := range []int{100 << 10, 3 << 20} { // Both are small on the wire.
		want := payload(size)
		body := deflated(want)
		eachSite(t, plain, func(s *site) {
			s.outer = inflate
			s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), time.Minute, func(w http.ResponseWriter, r *http.Request) {
				got, err := io.ReadAll(r.Body)
				_, _ = fmt.Fprint(w, bytes.Equal(want, got), err)
			})
			s.drain()
			assert.Equal(s, answer{200, "true <nil>", nil}, s.post(sized(body)))
		})
	}
}

func TestSizeLimitStillReachesTheHandler(t *testing.T) {
	each(t, framings, func(t *testing.T, frame func([]byte) io.Reader) {
		eachSite(t, plain, func(s *site) {
			s.outer = func(next http.Handler) http.Handler { return http.MaxBytesHandler(next, 1000) }
			s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), 0, func(w http.ResponseWriter, r *http.Request) {
				got, err := io.ReadAll(r.Body)
				_, _ = fmt.Fprint(w, len(got), err)
			})
			s.drain()
			assert.Equal(s, answer{200, "1000 http: request body too large", nil}, s.post(frame(payload(2000))))
		})
	})
}

// An application that copies the request by itself loses them with no limiter too.
func TestUndeclaredTrailersReachTheHandler(t *testing.T) {
	eachSite(t, []string{"h1"}, func(s *site) {
		handler := func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, "sum "+r.Trailer.Get("Sum"))
		}
		arrives := func(s *site) bool {
			got, err := io.ReadAll(s.stall("Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nSum: 42\r\n\r\n"))
			require.NoError(s, err)
			return bytes.HasSuffix(got, []byte("sum 42"))
		}
		bare := s.twin()
		bare.serve(0, 0, handler)
		s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), 0, handler)
		s.drain()
		without := arrives(bare)
		require.Equal(s, !s.copiesRequest(), without)
		assert.Equal(s, without, arrives(s))
	})
}

func TestReverseProxyPassesOnAQueuedBodyAndItsTrailers(t *testing.T) {
	each(t, map[string]time.Duration{"before": 250, "at": 300, "after": 350}, func(t *testing.T, ends time.Duration) {
		eachSite(t, plain, func(s *site) {
			s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), 0, proxyTo(s.T, func(w http.ResponseWriter, r *http.Request) {
				mirror(w, r)
				_, _ = fmt.Fprint(w, slices.Collect(maps.Keys(r.Trailer)))
			}))
			s.drain()
			body, upload := io.Pipe()
			time.AfterFunc(ends*time.Millisecond, func() { _ = upload.Close() })
			r, err := http.NewRequestWithContext(s.Context(), "POST", s.url, io.MultiReader(strings.NewReader("body "), body))
			require.NoError(s, err)
			r.Trailer = http.Header{"Sum": {"42"}}
			assert.Equal(s, answer{200, "body [Sum]", nil}, do(s.client, r))
		})
	})
}

// The server removes the files only through its own request. So they stay, with no
// limiter too, if the application copies that, or if the server does, as on HTTP/2.
func TestMultipartFilesAreRemovedAsWithNoLimiter(t *testing.T) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, err := form.CreateFormFile("file", "a.txt")
	require.NoError(t, err)
	_, _ = part.Write(payload(50 << 10))
	require.NoError(t, form.Close())
	eachSite(t, plain, func(s *site) {
		handler := func(w http.ResponseWriter, r *http.Request) {
			if assert.NoError(s, r.ParseMultipartForm(1)) {
				file, _, _ := r.FormFile("file")
				_, _ = io.WriteString(w, file.(*os.File).Name())
				_ = file.Close()
			}
		}
		removes := func(s *site) bool {
			r, err := http.NewRequestWithContext(s.Context(), "POST", s.url, bytes.NewReader(body.Bytes()))
			require.NoError(s, err)
			r.Header.Set("Content-Type", form.FormDataContentType())
			got := do(s.client, r)
			require.Equal(s, 200, got.status)
			require.NotEmpty(s, got.body)
			synctest.Wait()
			return os.IsNotExist(os.Remove(got.body))
		}
		bare := s.twin()
		bare.serve(0, 0, handler)
		s.start(bucket.Per(1, 300*time.Millisecond).Queue(1), 0, handler)
		s.drain()
		want := removes(bare)
		if s.protocol == "h1" && !s.copiesRequest() {
			require.True(s, want)
		}
		assert.Equal(s, want, removes(s))
	})
}

func TestOuterMiddlewareSeesTheRouteAndTheUnreadBody(t *testing.T) {
	each(t, map[string]bool{"returns": false, "panics": true}, func(t *testing.T, panics bool) {
		oneSite(t, func(s *site) {
			seen := make(chan string, 1)
			s.outer = afterwards(func(r *http.Request) {
				rest, _ := io.ReadAll(r.Body)
				seen <- fmt.Sprint(r.Pattern, " ", r.PathValue("id"), " ", string(rest))
			})
			s.start(bucket.Per(1, 500*time.Millisecond).Queue(1), 0, func(_ http.ResponseWriter, r *http.Request) {
				if _, _ = r.Body.Read(make([]byte, 2)); panics {
					panic(http.ErrAbortHandler)
				}
			})
			s.drain()
			send(s.Context(), s.client, "POST", s.origin+"/users/7", strings.NewReader("abcd"))
			assert.Equal(s, "/users/{id} 7 cd", <-seen)
		})
	})
}

func TestStalledSendersAreCountedAndBounded(t *testing.T) {
	const senders, queue = 60, 5
	start := fmt.Sprintf("Content-Length: %d\r\n\r\n%s", 64<<10+1, payload(64<<10))
	eachSiteBehind(t, []string{"none", "pooled"}, []string{"h1"}, func(s *site) {
		s.start(hourly.Queue(queue), 0, mirror)
		s.drain()
		for range senders {
			s.stall(start)
		}
		synctest.Sleep(2 * time.Second)
		assert.EqualValues(s, senders-queue, s.closed.Load())
		assert.Equal(s, queue, s.policy.Waiting())
	})
}

func TestBodiesThatEndTogetherDoNotStartTogether(t *testing.T) {
	const senders, interval = 6, 200 * time.Millisecond
	eachSite(t, []string{"h1"}, func(s *site) {
		starts := make(chan time.Time, senders)
		s.start(bucket.Per(1, interval).Queue(senders), 0, func(http.ResponseWriter, *http.Request) { starts <- time.Now() })
		s.drain()
		var conns []net.Conn
		for range senders {
			conns = append(conns, s.stall("Content-Length: 2\r\n\r\na"))
		}
		time.Sleep((senders + 2) * interval) // Every turn has passed.
		ended := time.Now()
		for _, conn := range conns {
			_, err := io.WriteString(conn, "b")
			require.NoError(s, err)
		}
		for _, conn := range conns {
			require.Equal(s, 200, s.status(bufio.NewReader(conn)))
		}
		for i := range time.Duration(senders) {
			assert.Equal(s, i*interval, (<-starts).Sub(ended))
		}
	})
}
