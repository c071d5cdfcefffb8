package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"
	echo5 "github.com/labstack/echo/v5"
)

// wrkSection loads real servers from a second process on the same cores. Every request
// is admitted, and all have one key, since they come from loopback.
func wrkSection() {
	tableHeader("Server", "Limiter", "Headers added", "Requests/s", "Share of bare", "Middle half of the rounds")
	wrkRows("net/http", noContent, httpHandlers(deep), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setConstantHeaders(w.Header())
		noContent(w, r)
	}))
	wrkRows("gin", ginServer(), ginHandlers(deep), ginServer(func(c *gin.Context) { setConstantHeaders(c.Writer.Header()) }))
	wrkRows("echo v4", echoServer(), echoHandlers(deep), nil)
	wrkRows("echo v5", echo5Server(), echo5Handlers(deep), echo5Server(func(next echo5.HandlerFunc) echo5.HandlerFunc {
		return func(c *echo5.Context) error {
			setConstantHeaders(c.Response().Header())
			return next(c)
		}
	}))
}

var constantValues = []string{"300000000", "299999999", "1800000000"}

// setConstantHeaders is the least that any limiter which sends our three headers can do.
func setConstantHeaders(h http.Header) {
	h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = constantValues[:1], constantValues[1:2], constantValues[2:]
}

// wrkRows prints each handler's median rate, and its median share of the bare rate in the same
// round. The ceiling is nil where no limiter sends a header.
func wrkRows(server string, bare http.Handler, limited []namedHandler, ceiling http.Handler) {
	if !strings.Contains(server, *only) {
		return
	}
	handlers := []namedHandler{{"none", bare}}
	if ceiling != nil {
		handlers = append(handlers, namedHandler{"three constant headers", ceiling})
	}
	handlers = append(handlers, limited...)

	rates := ratesUnderWrk(handlers, 4**rounds)
	for i, h := range handlers {
		shares := make([]float64, len(rates[i]))
		for round, rate := range rates[i] {
			shares[round] = 100 * rate / rates[0][round]
		}
		fmt.Printf("| %s | %s | %d | %.0f | %.1f%% | %.0f%% to %.0f%% |\n", server, h.name, headerCount(h)-headerCount(bare),
			quantile(rates[i], 0.5), quantile(shares, 0.5), quantile(shares, 0.25), quantile(shares, 0.75))
	}
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

func headerCount(h http.Handler) int {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/users/1", nil))
	return len(w.Header())
}

// ratesUnderWrk returns each handler's requests a second in each round. They take short turns
// behind one server, under one run of wrk, because a machine's speed drifts from second to
// second by more than they differ.
func ratesUnderWrk(handlers []namedHandler, rounds int) [][]float64 {
	var current, served atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		handlers[current.Load()].ServeHTTP(w, r)
	}))
	defer server.Close()

	const warmUp = 500 * time.Millisecond
	longest := 2*time.Duration(rounds*len(handlers))**runTime + 10*time.Second
	var out strings.Builder
	wrk := exec.CommandContext(ctx, "wrk", "-t1", "-c64", fmt.Sprintf("-d%.0fs", longest.Seconds()), server.URL+"/users/1")
	wrk.Stdout, wrk.Stderr = &out, &out
	check(wrk.Start())
	time.Sleep(warmUp)

	rates := make([][]float64, len(handlers))
	for range rounds {
		for _, i := range rand.Perm(len(handlers)) {
			current.Store(int64(i))
			start, before := time.Now(), served.Load()
			time.Sleep(*runTime)
			rates[i] = append(rates[i], float64(served.Load()-before)/time.Since(start).Seconds())
		}
	}
	check(wrk.Process.Signal(os.Interrupt))
	if err := wrk.Wait(); err != nil || strings.Contains(out.String(), "Non-2xx") || strings.Contains(out.String(), "Socket errors") {
		panic(fmt.Sprint(err, "\n", out.String()))
	}
	return rates
}
