package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strconv"
	"time"
)

// wrapper is middleware that stands before the limiter.
type wrapper func(http.Handler) http.Handler

// wrappers has one of each kind that matters to a body or a deadline.
var wrappers = map[string]wrapper{
	"none":    func(next http.Handler) http.Handler { return next },
	"limited": limitSize,
	"timeout": hideWriter,
	"both":    func(next http.Handler) http.Handler { return hideWriter(limitSize(next)) },
	"pooled":  poolBody,
}

func limitSize(next http.Handler) http.Handler { return http.MaxBytesHandler(next, 8<<20) }

func hideWriter(next http.Handler) http.Handler { return http.TimeoutHandler(next, 24*time.Hour, "") }

// pooledBody shares unguarded state with its middleware and with the response, so
// that the race detector sees a read which overlaps the handler or outlives it.
type pooledBody struct {
	io.ReadCloser
	header http.Header
}

func (b *pooledBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.header.Set("Last-Read", strconv.Itoa(n))
	return n, err
}

func poolBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := &pooledBody{r.Body, w.Header()}
		r = r.WithContext(r.Context())
		r.Body = body
		next.ServeHTTP(w, r)
		*body = pooledBody{}
	})
}

func inflate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r = r.WithContext(r.Context())
		r.Body = body
		next.ServeHTTP(w, r)
	})
}

func deflated(b []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = w.Write(b)
	_ = w.Close()
	return out.Bytes()
}

// before returns a wrapper that calls f first.
func before(f func(*http.Request)) wrapper {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f(r)
			next.ServeHTTP(w, r)
		})
	}
}

// afterwards returns a wrapper that calls f last, also after a panic.
func afterwards(f func(*http.Request)) wrapper {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer f(r)
			next.ServeHTTP(w, r)
		})
	}
}
