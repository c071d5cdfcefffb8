package conn

import (
	"io"
	"maps"
	"net/http"
	"sync/atomic"
)

// body is the Body of the handler's copy of a request. It yields what was read
// ahead, and then the rest.
type body struct {
	source    io.ReadCloser
	ahead     *ahead // nil if the body waited unread
	clock     *readClock
	unwrapped bool // whether source is
	closed    atomic.Bool
	// The server writes from's Trailer on whichever goroutine reads the body's end.
	// So to has one of its own, which is filled when the handler gets there.
	from, to *http.Request
}

func (b *body) Read(p []byte) (n int, err error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	if len(p) == 0 {
		return 0, nil
	}
	if b.ahead != nil {
		n, err = b.ahead.next(p)
	}
	if n == 0 && err == nil {
		n, err = b.clock.read(b.source, p)
	}
	if err == io.EOF && b.from != nil { //nolint:errorlint // Readers return it bare.
		if b.to.Trailer == nil {
			b.to.Trailer = b.from.Trailer
		} else {
			maps.Copy(b.to.Trailer, b.from.Trailer)
		}
		b.from = nil
	}
	return n, err
}

func (b *body) Close() error {
	b.closed.Store(true)
	return b.source.Close()
}
