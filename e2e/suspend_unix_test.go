//go:build unix

package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/internal/testenv/testapp"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

const suspendedEnv = "LEAKYBUCKET_SUSPENDED"

// waitAndReport is the process that gets suspended. It prints when each of 60
// waiters at 50 a second was let go.
func waitAndReport(t *testing.T, way string) {
	t.Helper()
	limit := bucket.PerSecond(50).Queue(200)
	pacer, err := bucket.NewPacer(limit)
	require.NoError(t, err)
	limiter, err := bucket.New(limit)
	require.NoError(t, err)
	report := func() { fmt.Println(time.Now().UnixMicro()) }
	h := testapp.NetHTTP(testapp.App{Policies: []*policy.Policy{policy.Must(limit, keyfunc.Global())}, Handler: func(http.ResponseWriter, *http.Request) { report() }})
	var wg sync.WaitGroup
	for range 60 {
		wg.Go(map[string]func(){
			"middleware": func() { ask(t, h, nil) },
			"Take":       func() { pacer.Take(); report() },
			"Wait": func() {
				if _, err := limiter.Wait(t.Context(), "k"); err == nil {
					report()
				}
			},
		}[way])
	}
	wg.Wait()
}

func TestSuspendedProcessResumesWithoutAFlood(t *testing.T) {
	if way := os.Getenv(suspendedEnv); way != "" {
		waitAndReport(t, way)
		return
	}
	t.Parallel()
	together(t, map[string]string{"middleware": "middleware", "Pacer": "Take", "Limiter": "Wait"}, func(t *testing.T, way string) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSuspendedProcessResumesWithoutAFlood$")
		cmd.Env = append(os.Environ(), suspendedEnv+"="+way)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		var releases []int64
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var at int64
			if _, err := fmt.Sscan(lines.Text(), &at); err != nil {
				continue
			}
			if releases = append(releases, at); len(releases) == 10 {
				require.NoError(t, cmd.Process.Signal(syscall.SIGSTOP))
				time.Sleep(time.Second)
				require.NoError(t, cmd.Process.Signal(syscall.SIGCONT))
			}
		}
		require.NoError(t, cmd.Wait())
		require.Len(t, releases, 60)
		slices.Sort(releases)
		// Any 200 ms has its own 10 turns, and at most 100 ms' worth of late ones.
		for i := range len(releases) - 18 {
			assert.Greater(t, releases[i+18]-releases[i], int64(200_000))
		}
	})
}
