package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

const (
	uploaders = 10_000
	// uploadEnv makes this command the clients. It holds the server's port and the body's size.
	uploadEnv = "BENCH_UPLOAD"
)

// uploadsSection parks 10,000 POSTs on real connections. The clients are a second
// process, so that the memory is the server's alone.
func uploadsSection() {
	if setting := os.Getenv(uploadEnv); setting != "" {
		upload(setting)
		return
	}
	tableHeader("Body, bytes", "Waiting", "Goroutines", "Heap and stacks, MiB", "More than with no body, MiB", "Still waiting once the clients have left")
	const mib = 1 << 20
	var bodiless float64
	for i, size := range []int{0, 0, 300, 4 << 10, 64 << 10} {
		p := policy.Must(bucket.PerMinute(1).Queue(uploaders), keyfunc.Global())
		base, cancel := context.WithCancel(ctx)
		server := httptest.NewUnstartedServer(nethttp.Middleware(p)(noContent))
		server.Config.BaseContext = func(net.Listener) context.Context { return base }
		server.Start()
		before := footprint()

		clients := exec.CommandContext(ctx, must(os.Executable()), "uploads")
		clients.Env = append(os.Environ(), fmt.Sprint(uploadEnv, "=", server.Listener.Addr().(*net.TCPAddr).Port, " ", size))
		clients.Stderr = os.Stderr
		leave := must(clients.StdinPipe())
		check(clients.Start())
		for limit := time.Now().Add(20 * time.Second); p.Waiting() < uploaders && time.Now().Before(limit); {
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(500 * time.Millisecond)
		waiting, full := p.Waiting(), footprint()
		check(leave.Close())
		check(clients.Wait())
		time.Sleep(time.Second)

		held := (full.bytes - before.bytes) / mib
		if size == 0 {
			bodiless = held
		}
		if i > 0 { // The first pass grows the runtime's own tables, which it never shrinks.
			fmt.Printf("| %d | %d | %d | %.0f | %.0f | %d |\n", size, waiting, full.goroutines, held, held-bodiless, p.Waiting())
		}
		cancel()
		server.Close()
	}
}

// upload sends one more POST than can wait, and keeps the connections until its input ends.
func upload(setting string) {
	var port, size int
	must(fmt.Sscan(setting, &port, &size))
	request := fmt.Appendf(nil, "POST / HTTP/1.1\r\nHost: bench\r\nContent-Length: %d\r\n\r\n%s", size, strings.Repeat("x", size))
	conns := make([]net.Conn, uploaders+1)
	for i := range conns {
		conns[i] = must(new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", port)))
		go func() { _, _ = conns[i].Write(request) }() // It blocks if the body waits unread.
	}
	must(io.Copy(io.Discard, os.Stdin))
	runtime.KeepAlive(conns)
}
