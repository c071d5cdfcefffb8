package main

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/internal/testenv"
)

var outagePicture = flag.String("svg", "", "write the outage section's picture to this file")

const (
	outageRate, outageOffered, outageReplicas = 100, 500, 5
	outageStart, outageEnd, outageRun         = 4 * time.Second, 8 * time.Second, 12 * time.Second
)

// outageSection overloads a queue that replicas share, and stalls Redis for a while.
func outageSection() {
	var mu sync.Mutex
	var released []time.Duration
	withRedis(func(server *testenv.Process, _ *redis.Client) {
		link := must(testenv.StartRelay(server.Addr, 0))
		defer link.Close()
		quiet := redisstore.WithLogger(slog.New(slog.DiscardHandler))
		var limiters []*bucket.Limiter
		for range outageReplicas {
			client := redis.NewClient(&redis.Options{Addr: link.Addr})
			defer func() { check(client.Close()) }()
			limiters = append(limiters, must(bucket.New(bucket.PerSecond(outageRate).Queue(50), bucket.WithStore(must(redisstore.New(client, quiet)), "db"))))
		}
		time.AfterFunc(outageStart, link.Stall)
		time.AfterFunc(outageEnd, link.Resume)
		var wg sync.WaitGroup
		for start, at := time.Now(), time.Duration(0); at < outageRun; at += time.Second / outageOffered {
			time.Sleep(time.Until(start.Add(at)))
			wg.Go(func() {
				if _, err := limiters[rand.IntN(outageReplicas)].Wait(ctx, "writes"); err == nil {
					mu.Lock()
					defer mu.Unlock()
					released = append(released, time.Since(start))
				}
			})
		}
		wg.Wait()
	})

	rates := lastSecond(released)
	tableHeader("Replicas", "Offered a second", "Limit", "Redis stalled for", "Fewest released in a second", "Most")
	fmt.Printf("| %d | %d | %d | %v | %d | %d |\n", outageReplicas, outageOffered, outageRate, outageEnd-outageStart, slices.Min(rates), slices.Max(rates))
	if slices.Min(rates) < outageRate*3/4 {
		panic("the queue fell below three quarters of its rate")
	}
	if *outagePicture != "" {
		check(os.WriteFile(*outagePicture, []byte(outageSVG(rates)), 0o600))
	}
}

const outageStep = 50 * time.Millisecond

// lastSecond counts the events in the second before each step, from the first full second on.
func lastSecond(events []time.Duration) (counts []int) {
	for at := time.Second; at <= outageRun; at += outageStep {
		from, _ := slices.BinarySearch(events, at-time.Second)
		to, _ := slices.BinarySearch(events, at)
		counts = append(counts, to-from)
	}
	return counts
}

func outageSVG(rates []int) string {
	const left, right, top, bottom, most = 50.0, 700.0, 56.0, 236.0, 2 * outageRate
	x := func(at time.Duration) float64 { return left + (right-left)*at.Seconds()/outageRun.Seconds() }
	y := func(rate int) float64 { return bottom - (bottom-top)*float64(rate)/most }
	var b strings.Builder
	text := func(x, y float64, anchor, colour, words string) {
		fmt.Fprintf(&b, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, words)
	}
	b.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 270" font-family="sans-serif" font-size="13">` + "\n")
	b.WriteString(`<rect width="720" height="270" fill="#fff"/>` + "\n")
	text(left, 22, "start", "#222", "Releases in the last second")
	text(left, 41, "start", "#666", fmt.Sprintf("%d replicas share PerSecond(%d).Queue(50), and are offered %d a second", outageReplicas, outageRate, outageOffered))
	fmt.Fprintf(&b, `<rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" fill="#fbe9e0"/>`+"\n", x(outageStart), top, x(outageEnd)-x(outageStart), bottom-top)
	text(x((outageStart+outageEnd)/2), top+20, "middle", "#a4431b", "Redis does not answer")
	for rate := 0; rate <= most; rate += outageRate / 2 {
		fmt.Fprintf(&b, `<path d="M%.0f %.0fH%.0f" stroke="#ddd"/>`+"\n", left, y(rate), right)
		text(left-8, y(rate)+4, "end", "#666", fmt.Sprint(rate))
	}
	for at := time.Duration(0); at <= outageRun; at += 2 * time.Second {
		text(x(at), bottom+20, "middle", "#666", fmt.Sprintf("%.0f s", at.Seconds()))
	}
	fmt.Fprintf(&b, `<path d="M%.0f %.0fH%.0f" stroke="#222" stroke-dasharray="5 4"/>`+"\n", left, y(outageRate), right)
	text(left+4, y(outageRate)-8, "start", "#222", "limit")
	b.WriteString(`<polyline fill="none" stroke="#1565c0" stroke-width="2" points="`)
	for i, rate := range rates {
		fmt.Fprintf(&b, "%.0f,%.0f ", x(time.Second+time.Duration(i)*outageStep), y(rate))
	}
	b.WriteString("\"/>\n")
	text(right, y(outageRate)+20, "end", "#1565c0", "released")
	b.WriteString("</svg>\n")
	return b.String()
}
