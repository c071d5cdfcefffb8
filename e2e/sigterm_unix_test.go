//go:build unix

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/internal/testenv"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

const stoppedEnv = "LEAKYBUCKET_STOPPED"

// deployed has a queue of 100 that no machine is slow enough to get through.
func deployed(t *testing.T, redisAddr string) *policy.Policy {
	config := policy.Config{Rules: []policy.Rule{{Name: "writes", Limit: hourly.Burst(3).Queue(100), Key: keyfunc.Global()}}}
	if redisAddr != "memory" {
		config.Store = testapp.RedisAt(t, redisAddr)
	}
	return testapp.NewPolicy(t, config)
}

// serveUntilSIGTERM is the process that gets stopped. It prints its URL, and a line when its
// queue is full. Its writes are still running when the shutdown begins.
func serveUntilSIGTERM(t *testing.T, redisAddr string) {
	stopping, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	p := deployed(t, redisAddr)
	server := httptest.NewServer(nethttp.Middleware(p)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-stopping.Done()
		time.Sleep(100 * time.Millisecond)
		if assert.NoError(t, r.Context().Err()) {
			w.WriteHeader(http.StatusCreated)
		}
	})))
	server.Config.RegisterOnShutdown(p.Drain)
	fmt.Println(server.URL)
	require.Eventually(t, func() bool { return p.Waiting() == 100 }, time.Minute, time.Millisecond)
	fmt.Println("full")
	<-stopping.Done()
	grace, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	require.NoError(t, server.Config.Shutdown(grace))
}

func TestSIGTERMWithAFullQueueAnswersEveryWrite(t *testing.T) {
	if addr := os.Getenv(stoppedEnv); addr != "" {
		serveUntilSIGTERM(t, addr)
		return
	}
	stopWhenFull := func(t *testing.T, redisAddr string) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSIGTERMWithAFullQueueAnswersEveryWrite$")
		cmd.Env = append(os.Environ(), stoppedEnv+"="+redisAddr)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		lines := bufio.NewScanner(out)
		require.True(t, lines.Scan())
		url, client, statuses := lines.Text(), &http.Client{Transport: &http.Transport{}}, make(chan map[int]int, 1)
		defer client.CloseIdleConnections()
		go func() {
			statuses <- atOnce(103, func(int) answer { return send(t.Context(), client, "POST", url, sized(payload(1000))) })
		}()
		require.True(t, lines.Scan())
		require.Equal(t, "full", lines.Text())
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		assert.Equal(t, map[int]int{201: 3, 503: 100}, <-statuses)
		require.NoError(t, cmd.Wait())
	}
	t.Run("memory", func(t *testing.T) { stopWhenFull(t, "memory") })
	t.Run("redis", func(t *testing.T) {
		addr := testenv.Redis(t, "redis-server").Addr
		stopWhenFull(t, addr)
		survivor, key, err := deployed(t, addr).Limiter(t.Context(), "writes", policy.Caller{})
		require.NoError(t, err)
		d, err := survivor.Peek(t.Context(), key)
		require.NoError(t, err)
		assert.InDelta(t, 3, d.ResetAfter.Hours(), 0.1, "only the writes that ran are ahead of the survivor's")
	})
}
