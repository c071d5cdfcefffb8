package main

import (
	"fmt"
	"net/http"
	"time"
)

const (
	width, laneHeight = 860, 112
	left, top         = 96, 16
	pixelsPerMS       = 0.72

	ink, faint, passed, refused = "#24292f", "#d8dee4", "#1a7f37", "#cf222e"
)

// draw gives each mode a lane, with arrivals above and releases below.
func draw(runs [][]outcome) []byte {
	var svg []byte
	add := func(format string, args ...any) { svg = fmt.Appendf(svg, format+"\n", args...) }
	x := func(d time.Duration) float64 { return left + d.Seconds()*1000*pixelsPerMS }
	bottom := top + laneHeight*len(runs)

	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="%s">`, width, bottom+24, ink)
	add(`<title>Ten requests in a burst, under three limits</title><rect width="100%%" height="100%%" fill="#fff"/>`)
	for at := time.Duration(0); at <= time.Second; at += 200 * time.Millisecond {
		add(`<text x="%.1f" y="%d" text-anchor="middle">%d ms</text>`, x(at), bottom+8, at.Milliseconds())
	}
	for i, run := range runs {
		y := top + laneHeight*i
		in, out := y+36, y+86
		add(`<text x="12" y="%d" font-family="monospace" font-weight="bold">%s</text>`, y+12, modes[i].code)
		for label, row := range []int{in, out} {
			add(`<text x="12" y="%d">%s</text>`, row+4, []string{"arrives", "passes"}[label])
			add(`<path d="M%d %dH%d" stroke="%s"/>`, left-10, row, width-16, faint)
		}
		for _, o := range run {
			if o.status != http.StatusOK {
				add(`<path d="M%.1f %dl8 8m0 -8l-8 8" stroke="%s" stroke-width="2"/>`, x(o.sent)-4, in-4, refused)
				continue
			}
			add(`<path d="M%.1f %dL%.1f %d" stroke="%s"/>`, x(o.sent), in, x(o.answered), out, passed)
			add(`<circle cx="%.1f" cy="%d" r="4"/><circle cx="%.1f" cy="%d" r="4.5" fill="%s"/>`, x(o.sent), in, x(o.answered), out, passed)
		}
		add(`<text x="%.1f" y="%d" fill="%s">429</text>`, x(run[len(run)-1].sent)+12, in-6, refused)
	}
	add(`</svg>`)
	return svg
}
