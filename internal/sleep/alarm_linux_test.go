package sleep

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The runtime does not promise this, so a new Go must be held to it.
func TestBubbleIsToldFromTheWorldOutside(t *testing.T) {
	assert.False(t, inBubble(time.Now()))
	synctest.Test(t, func(t *testing.T) {
		for _, d := range []time.Duration{1, minGap / 2, minGap + 1, time.Hour} {
			start := time.Now()
			require.True(t, inBubble(start))
			require.NoError(t, For(t.Context(), d))
			assert.Equal(t, d, time.Since(start))
		}
	})
}

func TestAlarmsAreNeverEarlyAndNeighboursShareOne(t *testing.T) {
	const n = 1000
	base, wakeUps := time.Now().Add(time.Hour), map[time.Time]bool{}
	for i := range time.Duration(n) {
		want := base.Add(i * minGap / 10)
		alarm, due := setAlarm(time.Until(want))
		t.Cleanup(alarm.clear)
		require.False(t, due.Before(want))
		wakeUps[due] = true
	}
	assert.Less(t, len(wakeUps), n/2)
}

func TestTimerfdFollowsTheEarliestAlarmAndThenCloses(t *testing.T) {
	left := func() time.Duration {
		timerfd.Lock()
		defer timerfd.Unlock()
		var spec unix.ItimerSpec
		require.NoError(t, unix.TimerfdGettime(timerfd.fd, &spec))
		return time.Duration(spec.Value.Nano()).Round(time.Hour)
	}
	late, _ := setAlarm(2 * time.Hour)
	early, _ := setAlarm(time.Hour)
	assert.Equal(t, time.Hour, left())
	early.clear()
	assert.Equal(t, 2*time.Hour, left())
	late.clear()
	assert.Eventually(t, func() bool {
		timerfd.Lock()
		defer timerfd.Unlock()
		return timerfd.file == nil
	}, 5*time.Second, linger)
}
