//go:build !linux

package sleep

import "time"

// Only Linux rounds short waits up to a millisecond in a way that we can mend.
type alarm struct{}

func setAlarm(d time.Duration) (alarm, time.Time) { return alarm{}, time.Now().Add(d) }

func (alarm) clear() {}
