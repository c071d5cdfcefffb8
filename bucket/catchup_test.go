package bucket

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Timers in a bubble are never late, so the oversleep is staged.
func TestPacerMakesUpItsLatenessAndNoMore(t *testing.T) {
	for idle, want := range map[time.Duration]int{0: 5, 2 * time.Millisecond: 6, time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			p, err := NewPacer(PerSecond(1000))
			require.NoError(t, err)
			p.Take()
			time.Sleep(5 * time.Millisecond)
			p.bucket.woke(0)
			time.Sleep(idle)

			atOnce := 0
			for now := time.Now(); p.Take().Equal(now); {
				atOnce++
			}
			assert.Equal(t, want, atOnce, "after idling %v", idle)
			time.Sleep(4 * time.Millisecond)
			assert.Equal(t, time.Millisecond, -p.Take().Sub(p.Take()), "the credit is spent")
		})
	}
}
