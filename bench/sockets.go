package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// socketsSection times whole round trips over keep-alive connections. The clients are
// in this process, and do as little as they can.
func socketsSection() {
	const callers = 16
	*rounds, *runTime = *rounds*4, *runTime/2 // The machine drifts by more than the contenders differ.
	const head = " /users/1 HTTP/1.1\r\nHost: bench\r\nUser-Agent: bench\r\n"
	get, post := "GET"+head+"\r\n", "POST"+head+"Content-Length: 300\r\n\r\n"+strings.Repeat("x", 300)
	tableHeader("Work", "Ours, requests/s", "Our connections", "Ratio to the fastest", "Peers, requests/s")
	for _, transport := range []string{"plain", "TLS"} {
		for _, c := range []struct {
			name, request string
			quota         quota
		}{{"admitted GET", get, deep}, {"refused GET", get, shallow}, {"refused POST of 300 bytes", post, shallow}} {
			w := work{name: c.name + ", " + transport, keys: []string{""}, refused: c.quota == shallow, callers: callers}
			var sites []*socketSite
			results, contenders := measure(w, 2, func() (contenders []contender) {
				for _, h := range httpHandlers(c.quota) {
					if slices.Contains([]string{"leakybucket", "go-limiter", "httprate", "throttled"}, h.name) {
						s := newSocketSite(h, transport == "TLS", []byte(c.request), callers)
						sites, contenders = append(sites, s), append(contenders, contender{h.name, s.worker})
					}
				}
				return contenders
			})
			if len(results) > 1 {
				fastest, peers := math.Inf(1), []string{}
				for i, r := range results[1:] {
					fastest, peers = min(fastest, r.ns), append(peers, fmt.Sprintf("%s %.0f", contenders[i+1].name, 1e9/r.ns))
				}
				fmt.Printf("| %s | %.0f | %d | %.2fx | %s |\n",
					w.name, 1e9/results[0].ns, sites[0].dials.Load(), fastest/results[0].ns, strings.Join(peers, ", "))
			}
			for _, s := range sites {
				s.server.Close()
			}
		}
	}
}

// socketSite is one contender's server, with a client for each caller.
type socketSite struct {
	server      *httptest.Server
	request     []byte
	clients     []socketClient
	next, dials atomic.Int64
}

type socketClient struct {
	conn    net.Conn // nil once the server has closed it
	answers *bufio.Reader
}

func newSocketSite(h http.Handler, secure bool, request []byte, callers int) *socketSite {
	s := &socketSite{server: httptest.NewUnstartedServer(h), request: request, clients: make([]socketClient, callers)}
	if secure {
		s.server.StartTLS()
	} else {
		s.server.Start()
	}
	for i := range s.clients {
		s.roundTrip(&s.clients[i])
	}
	return s
}

func (s *socketSite) worker() step {
	c := &s.clients[s.next.Add(1)%int64(len(s.clients))]
	return func(string) bool { return s.roundTrip(c) }
}

// roundTrip reports whether the request was admitted.
func (s *socketSite) roundTrip(c *socketClient) bool {
	if c.conn == nil {
		s.dials.Add(1)
		c.conn = must(new(net.Dialer).DialContext(ctx, "tcp", s.server.Listener.Addr().String()))
		if s.server.TLS != nil {
			config := s.server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
			config.ServerName = "127.0.0.1"
			c.conn = tls.Client(c.conn, config)
		}
		c.answers = bufio.NewReader(c.conn)
	}
	must(c.conn.Write(s.request))
	refused := bytes.HasPrefix(must(c.answers.ReadSlice('\n')), []byte("HTTP/1.1 429"))
	length, closing := 0, false
	for line := must(c.answers.ReadSlice('\n')); len(line) > 2; line = must(c.answers.ReadSlice('\n')) {
		if digits, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length = must(strconv.Atoi(string(bytes.TrimSpace(digits))))
		}
		closing = closing || string(line) == "Connection: close\r\n"
	}
	must(c.answers.Discard(length))
	if closing {
		_ = c.conn.Close()
		c.conn = nil
	}
	return !refused
}
