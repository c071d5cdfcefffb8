package memstore

import "time"

// clock gives Unix nanoseconds that never run backwards, and are never 0.
type clock struct {
	base  time.Time
	epoch int64 // base in Unix nanoseconds
}

func newClock() clock {
	base := time.Now()
	return clock{base, max(1, base.UnixNano())}
}

func (c *clock) now() int64 { return c.epoch + int64(time.Since(c.base)) }
