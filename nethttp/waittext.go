package nethttp

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A wait of this many seconds is over 28 years, so it must be a Unix time. That
// is one in 1998, before the year 2000 in which testing/synctest starts.
const firstUnixTime = 9e8

var (
	clockSpan = regexp.MustCompile(`^(\d+):(\d+):([\d.]+)$`)
	// Other zones have to be numbers, since time.Parse takes an unknown name for UTC.
	namedUTC    = regexp.MustCompile(` (GMT|UTC|UT|Z)$`)
	dateLayouts = []string{
		"Mon, 2 Jan 2006 15:04:05 -0700", "Monday, 02-Jan-06 15:04:05 -0700", time.ANSIC, // HTTP's three
		time.RFC3339, "2006-01-02 15:04:05 -0700",
	}
)

// parseWait reads any of the ways in which vendors say when. A time that has
// passed is 0.
func parseWait(text string, now time.Time) (d time.Duration, ok bool) {
	if seconds, ok := parseNumber(text); ok {
		if seconds >= firstUnixTime*1000 {
			seconds /= 1000
		}
		if seconds >= firstUnixTime {
			seconds -= float64(now.UnixMilli()) / 1000
		}
		return fromSeconds(seconds), true
	}
	span := clockSpan.ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), "${1}h${2}m${3}s")
	if d, err := time.ParseDuration(span); err == nil && d >= 0 {
		return min(d, longestPause), true
	}
	if at, ok := parseDate(text); ok {
		return min(max(at.Sub(now), 0), longestPause), true
	}
	return 0, false
}

// parseNumber reads digits, with or without a fraction.
func parseNumber(text string) (n float64, ok bool) {
	text = strings.TrimSpace(text)
	n, err := strconv.ParseFloat(text, 64)
	return n, strings.Trim(text, "0123456789.") == "" && (err == nil || errors.Is(err, strconv.ErrRange))
}

func parseDate(text string) (time.Time, bool) {
	text = namedUTC.ReplaceAllString(strings.ToUpper(strings.TrimSpace(text)), " +0000")
	for _, layout := range dateLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

func fromSeconds(seconds float64) time.Duration {
	return time.Duration(min(max(seconds, 0), longestPause.Seconds()) * float64(time.Second)).Round(time.Microsecond)
}
