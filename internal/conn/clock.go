package conn

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// readClock starts the ReadTimeout afresh for an HTTP/1 body after a wait. Once the
// body has ended, the server reads on to notice a client that leaves, and a deadline
// that passes then cancels the request. So none may be left standing.
//
// A nil *readClock has no deadline to keep.
type readClock struct {
	// onlyInReads is for a body that earlier middleware seems to have read, so that
	// the end may have passed unseen. The deadline then stands only during each read.
	onlyInReads bool

	mu       sync.Mutex
	conn     deadlines // nil once the body or the request has ended
	deadline time.Time
}

// looksRead reports whether r's body seems to have been parsed, or put in memory.
func looksRead(r *http.Request) bool {
	if b, ok := r.Body.(*body); ok && b.clock != nil && b.clock.onlyInReads {
		return true
	}
	_, inMemory := r.Body.(io.WriterTo)
	return inMemory || r.MultipartForm != nil || len(r.PostForm) > 0
}

func (c *readClock) start(timeout time.Duration) {
	if c != nil {
		c.deadline = after(timeout)
		if !c.onlyInReads {
			c.set(c.deadline)
		}
	}
}

func (c *readClock) read(source io.Reader, p []byte) (int, error) {
	if c == nil {
		return source.Read(p)
	}
	if c.onlyInReads {
		c.set(c.deadline)
	}
	n, err := source.Read(p)
	if finished(err) {
		c.bodyEnded()
	} else if c.onlyInReads && err == nil {
		c.set(time.Time{})
	}
	return n, err
}

func (c *readClock) bodyEnded() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		_ = c.conn.SetReadDeadline(time.Time{})
		c.conn = nil
	}
}

// stop leaves the deadline as it stands.
func (c *readClock) stop() {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.conn = nil
	}
}

func (c *readClock) set(deadline time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		_ = c.conn.SetReadDeadline(deadline)
	}
}
