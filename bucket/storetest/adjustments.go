package storetest

import (
	"math"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/driver"
)

func settle(s suite) {
	l := bucket.PerHour(100)
	taken := s.admit(s.charge(l, "", 60), 0)
	s.refuse(s.charge(l, "", 60), 20*36*time.Second)
	taken.Cost = 40
	s.adjust(driver.Refund, taken)
	require.Equal(s, 80, s.remaining(taken))
	s.adjust(driver.Force, s.charge(l, "", 140))
	s.refuse(s.charge(l, "", 1), 61*36*time.Second)

	s.adjust(driver.Force, s.charge(l, "huge", math.MaxInt))
	require.Greater(s, s.take(s.charge(l, "huge", 1)).RetryAfter, 365*24*time.Hour)

	taken = s.admit(s.charge(l, "twice", 60), 0)
	s.adjust(driver.Refund, taken)
	s.adjust(driver.Refund, taken)
	require.Equal(s, 100, s.remaining(taken), "a bucket is never below empty")
}

// settleInAQueue shows that a charge which had its turn gives back water, and not a
// slot, which would be too small for the next.
func settleInAQueue(s suite) {
	c := s.charge(hourly.Burst(20).Queue(5), "", 10)
	first := s.admit(c, 0)
	s.admit(c, 0)
	settled := adjustment(driver.Refund, first)
	settled.Cost, settled.TurnTaken = 8, true
	s.apply(settled)
	s.admit(c, 2*time.Hour)
}

// lateRefund shows that what has leaked is not given back at the cost of later water.
func lateRefund(s suite) {
	c := s.charge(bucket.Per(1, pause).Burst(100_000), "", 1)
	early := s.admit(c, 0)
	time.Sleep(2 * pause)
	c.Cost = 50_000
	later := s.admit(c, 0)
	s.adjust(driver.Refund, early)
	s.sameTime(later.Receipt.End, s.emptyAt(early), "the time of being empty")
}

func holdAndReset(s suite) {
	c, other, log := s.charge(hourly, "", 1), s.charge(hourly, "other", 1), s.charge(hourly.Strict(), "", 1)
	for _, d := range []time.Duration{time.Hour, 3 * time.Hour, 2 * time.Hour} {
		s.hold(c, d)
	}
	s.refuse(c, 3*time.Hour)
	s.hold(other, forever)
	s.refuse(other, driver.MaxDrain)
	s.hold(log, time.Hour)
	s.admit(log, 0)

	s.adjust(driver.Reset, c)
	s.admit(c, 0)
	s.refuse(other, driver.MaxDrain)
	s.refuse(log, time.Hour)
}
