package testenv

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"github.com/leakybucket/leakybucket/internal/sleep"
)

// Relay passes each connection on to one server. It can delay, stall and reset them.
type Relay struct {
	Addr string

	listener net.Listener
	target   string
	delay    time.Duration
	running  sync.WaitGroup

	mu      sync.Mutex
	resumed *sync.Cond
	links   map[*link]struct{}
	stalled bool
	closed  bool
	cutAt   []byte
}

type link struct {
	client, server net.Conn
	forgotten      bool
	losesReply     bool
}

// StartRelay relays to target, with a delay in each direction. What is sent meanwhile
// is not held up any further, so pipelining works.
func StartRelay(target string, delay time.Duration) (*Relay, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return ServeRelay(listener, target, delay), nil
}

// ServeRelay is StartRelay on a given listener, such as one that speaks TLS.
func ServeRelay(listener net.Listener, target string, delay time.Duration) *Relay {
	r := &Relay{Addr: listener.Addr().String(), listener: listener, target: target, delay: delay, links: map[*link]struct{}{}}
	r.resumed = sync.NewCond(&r.mu)
	r.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			r.running.Go(func() { r.connect(client) })
		}
	})
	return r
}

// Close ends the relay and its connections.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.locked(func() { r.closed = true })
	r.Reset()
	r.Resume()
	r.running.Wait()
}

// Stall holds all traffic until Resume.
func (r *Relay) Stall() { r.locked(func() { r.stalled = true }) }

// Resume delivers what was held.
func (r *Relay) Resume() {
	r.locked(func() { r.stalled = false })
	r.resumed.Broadcast()
}

// Reset breaks the open connections.
func (r *Relay) Reset() { r.eachLink((*link).close) }

// Forget does what a balancer does to idle connections: each looks open until it is
// next used, and is then reset.
func (r *Relay) Forget() { r.eachLink(func(l *link) { l.forgotten = true }) }

// LoseReply passes on the next request that holds text, and hangs up on its client in place of
// the reply. So the server has run it before the client can send another.
func (r *Relay) LoseReply(text string) { r.locked(func() { r.cutAt = []byte(text) }) }

// Push sends text to the clients, as if from the server.
func (r *Relay) Push(text string) {
	r.eachLink(func(l *link) { _, _ = l.client.Write([]byte(text)) })
}

func (r *Relay) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *Relay) eachLink(f func(*link)) {
	r.locked(func() {
		for l := range r.links {
			f(l)
		}
	})
}

func (l *link) close() { _, _ = l.client.Close(), l.server.Close() }

func (r *Relay) connect(client net.Conn) {
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", r.target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	r.locked(func() {
		if r.links[l] = struct{}{}; r.closed {
			l.close()
		}
	})
	r.running.Go(func() {
		r.carry(l, server, client)
		_ = client.Close()
	})
	r.carry(l, client, server)
	l.close()
	r.locked(func() { delete(r.links, l) })
}

// carry copies one direction until it ends.
func (r *Relay) carry(l *link, from, to net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 4096)
	r.running.Go(func() {
		defer close(packets)
		for buf := make([]byte, 64<<10); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			packets <- packet{bytes.Clone(buf[:n]), time.Now().Add(r.delay)}
		}
	})
	for p := range packets {
		_ = sleep.For(context.Background(), time.Until(p.due)) // time.Sleep may add a millisecond.
		if r.admit(l, p.data, from == l.server) {
			_, _ = to.Write(p.data) // The other direction sees a broken connection too.
		}
	}
}

// admit waits out a stall, and reports whether data is to be passed on.
func (r *Relay) admit(l *link, data []byte, isReply bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.stalled && !r.closed {
		r.resumed.Wait()
	}
	if l.forgotten || l.losesReply && isReply {
		l.close()
		return false
	}
	if r.cutAt != nil && bytes.Contains(data, r.cutAt) {
		r.cutAt, l.losesReply = nil, true
	}
	return true
}
