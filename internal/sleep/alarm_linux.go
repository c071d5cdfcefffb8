package sleep

import (
	"container/heap"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An idle Go process waits in epoll, which counts whole milliseconds, so timers
// fire up to 1 ms late. A timerfd known to the runtime's poller ends that wait
// on time, and the runtime then finds the timer due. Nobody reads the timerfd:
// if it cannot be opened or set, sleepers are merely as late as usual.

const (
	// minGap spaces wake-ups, each of which costs tens of microseconds of CPU.
	minGap = 170 * time.Microsecond
	// linger saves a caller who sleeps in a loop from opening the timerfd each time.
	linger = 5 * time.Millisecond
)

// timerfd is the one that the process's sleepers share. It is closed when nobody sleeps.
var timerfd struct {
	sync.Mutex
	alarms  alarms
	file    *os.File
	fd      int
	closing bool
	armed   time.Time // what it is set for
	newest  time.Time // the alarm that was set last
}

type alarm struct {
	at    time.Time
	index int
}

// setAlarm wakes the runtime after d, and returns when that will be. It may be
// put off a little, so that neighbours share a wake-up.
func setAlarm(d time.Duration) (*alarm, time.Time) {
	now := time.Now()
	if inBubble(now) {
		return nil, now.Add(d)
	}
	a := &alarm{at: now.Add(max(d, minGap))}
	timerfd.Lock()
	defer timerfd.Unlock()
	if gap := a.at.Sub(timerfd.newest); gap > 0 && gap < minGap {
		a.at = timerfd.newest.Add(minGap)
	} else if gap <= 0 && gap > -minGap {
		a.at = timerfd.newest
	}
	timerfd.newest = a.at
	heap.Push(&timerfd.alarms, a)
	arm()
	return a, a.at
}

// inBubble reports whether now, from time.Now, is the time of a synctest bubble,
// which alone has no monotonic reading. Timers there are exact, and a user's test
// must not see them put off, nor share an alarm with the world outside.
func inBubble(now time.Time) bool {
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading.
}

func (a *alarm) clear() {
	if a == nil {
		return
	}
	timerfd.Lock()
	defer timerfd.Unlock()
	heap.Remove(&timerfd.alarms, a.index)
	if len(timerfd.alarms) > 0 {
		arm()
	} else if !timerfd.closing {
		timerfd.closing = true
		time.AfterFunc(linger, closeIfIdle)
	}
}

func closeIfIdle() {
	timerfd.Lock()
	defer timerfd.Unlock()
	if timerfd.closing = false; len(timerfd.alarms) == 0 && timerfd.file != nil {
		_ = timerfd.file.Close()
		timerfd.file = nil
	}
}

// arm sets the timerfd for the earliest alarm. Its sleeper arms it for the next.
func arm() {
	at := timerfd.alarms[0].at
	if timerfd.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return
		}
		timerfd.fd, timerfd.file = fd, os.NewFile(uintptr(fd), "timerfd")
	} else if at.Equal(timerfd.armed) {
		return
	}
	timerfd.armed = at
	if d := time.Until(at); d > 0 {
		_ = unix.TimerfdSettime(timerfd.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
	}
}

// alarms is a heap with the earliest on top.
type alarms []*alarm

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *alarms) Push(x any) {
	a := x.(*alarm)
	a.index = len(*h)
	*h = append(*h, a)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return a
}
