package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/driver"
)

func strict(s suite) {
	l := bucket.PerHour(10_000).Strict()
	got := s.admit(s.charge(l, "", 9_998), 0)
	require.Equal(s, 2, got.Remaining)
	s.about(time.Hour, got.ResetAfter)
	require.Equal(s, 2, s.refuse(s.charge(l, "", 3), time.Hour).Remaining)
	s.admit(s.charge(l, "", 2), 0)
	s.refuse(s.charge(l, "", 1), time.Hour)
	s.adjust(driver.Reset, s.charge(l, "", 1))
	s.admit(s.charge(l, "", 10_000), 0)
}

// strictSlides shows that each charge leaves one Period after it came: not drop by
// drop as from a bucket, nor all together as from a fixed window.
func strictSlides(s suite) {
	l := bucket.PerHour(3).Strict()
	var made []driver.Charge
	for range 3 {
		made = append(made, s.admit(s.charge(l, "", 1), 0))
		time.Sleep(pause)
	}
	for i, c := range made {
		got := s.refuse(s.charge(l, "", i+1), time.Hour)
		s.sameTime(c.At+int64(time.Hour), got.At+int64(got.RetryAfter), "the time to retry")
	}
}

// strictWindow asks again and again, and judges by the test's own clock.
func strictWindow(s suite) {
	const n, period = 3, 4 * pause
	c, start := s.charge(bucket.Per(n, period).Strict(), "", 1), time.Now()
	var asked []time.Time
	for len(asked) < 3*n {
		require.Less(s, time.Since(start), slowest, "the log does not empty")
		before := time.Now()
		if s.take(c).Allowed {
			if asked = append(asked, before); len(asked) > n {
				require.GreaterOrEqual(s, time.Since(asked[len(asked)-1-n]), period-2*tick, "over %d in one Period", n)
			}
		}
		time.Sleep(period / 16)
	}
	time.Sleep(s.check(c).RetryAfter)
	s.admit(c, 0)
}

func strictQueue(s suite) {
	c := s.charge(bucket.PerHour(2).Strict().Queue(3), "", 1)
	s.admit(c, 0)
	s.admit(c, 0)
	hurried := c
	hurried.MaxWait = 20 * time.Minute
	s.refuse(hurried, 40*time.Minute)
	first := s.admit(c, time.Hour)
	s.admit(c, time.Hour)
	last := s.admit(c, 2*time.Hour)
	s.about(3*time.Hour, s.refuse(c, time.Hour).ResetAfter)
	s.adjust(driver.Refund, last)
	s.adjust(driver.Refund, first)
	s.admit(c, time.Hour)
	s.admit(c, 2*time.Hour)
}

func strictSettle(s suite) {
	l := bucket.PerHour(100).Strict()
	taken := s.admit(s.charge(l, "", 60), 0)
	taken.Cost = 40
	s.adjust(driver.Refund, taken)
	require.Equal(s, 80, s.remaining(taken))
	s.adjust(driver.Force, s.charge(l, "", 30))
	require.Equal(s, 50, s.remaining(taken))
	s.adjust(driver.Force, s.charge(l, "", 1_000_000))
	s.refuse(s.charge(l, "", 1), time.Hour)
}

// strictRefund shows that a refund takes its own entry, and never another's.
func strictRefund(s suite) {
	c := s.charge(bucket.PerHour(3).Strict(), "", 1)
	var made []driver.Charge
	for range 3 {
		made = append(made, s.admit(c, 0))
		time.Sleep(pause)
	}
	s.adjust(driver.Refund, made[1])
	s.sameTime(made[2].Receipt.End, s.emptyAt(c), "the newest entry's end")
	s.admit(c, 0)
	got := s.refuse(c, time.Hour)
	s.sameTime(made[0].Receipt.End, got.At+int64(got.RetryAfter), "the oldest entry's end")

	s.adjust(driver.Reset, c)
	s.admit(c, 0)
	s.adjust(driver.Refund, made[2])
	require.Equal(s, 2, s.remaining(c), "a Reset took the entry already")
}
