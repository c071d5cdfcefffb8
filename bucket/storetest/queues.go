package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket/driver"
)

func queue(s suite) {
	c := s.charge(hourly.Burst(2).Queue(2), "", 1)
	s.admit(c, 0)
	s.admit(c, 0)
	hurried := c
	hurried.MaxWait = 20 * time.Minute
	s.refuse(hurried, 40*time.Minute)
	s.admit(c, time.Hour)
	s.admit(c, 2*time.Hour)
	s.refuse(c, time.Hour)
}

func givenUpSlots(s suite) {
	c := s.charge(hourly.Queue(4), "", 1)
	var slots []driver.Charge
	for i := range 5 {
		slots = append(slots, s.admit(c, time.Duration(i)*time.Hour))
	}
	s.refuse(c, time.Hour)
	s.adjust(driver.Refund, slots[2])
	require.True(s, s.check(c).Allowed)
	hurried := c
	hurried.MaxWait = time.Hour
	require.False(s, s.take(hurried).Allowed, "the free slot is later than MaxWait")
	full := s.charge(hourly, "full", 1)
	s.admit(full, 0)
	fit, _ := s.decide(c, full)
	require.False(s, fit)
	slots[2] = s.admit(c, 2*time.Hour)
	s.refuse(c, time.Hour)

	for _, i := range []int{2, 4, 1, 3} {
		s.adjust(driver.Refund, slots[i])
	}
	s.about(time.Hour, s.check(c).ResetAfter)
	s.admit(c, time.Hour)
	s.admit(c, 2*time.Hour)
}

func slotsOfSeveralUnits(s suite) {
	l := hourly.Queue(6)
	one, two := s.charge(l, "", 1), s.charge(l, "", 2)
	s.admit(one, 0)
	big := s.admit(s.charge(l, "", 3), 3*time.Hour)
	s.admit(one, 4*time.Hour)
	big.Cost = 1 // This frees the end of its span.
	s.adjust(driver.Refund, big)
	s.admit(two, 6*time.Hour)
	s.admit(one, 3*time.Hour)
	s.refuse(one, time.Hour)
}

func slotHasOneOwner(s suite) {
	c := s.charge(hourly.Queue(40), "", 1)
	s.admit(c, 0)
	var slots []driver.Charge
	for i := range 40 {
		slots = append(slots, s.admit(c, time.Duration(i+1)*time.Hour))
	}
	var freed, taken []time.Duration
	for i := 0; i < len(slots); i += 2 {
		s.adjust(driver.Refund, slots[i])
		freed = append(freed, slots[i].Delay.Round(time.Hour))
	}
	for _, call := range s.race(copies(100, c)) {
		taken = append(taken, call[0].Delay.Round(time.Hour))
	}
	require.ElementsMatch(s, freed, taken)
}

// resetOfAQueue shows that no slot outlives a Reset, whenever it was given up.
// A freed slot that ends after its bucket must be dropped, as [driver.Span.Rewind] does.
func resetOfAQueue(s suite) {
	c := s.charge(hourly.Queue(4), "", 1)
	var slots []driver.Charge
	for i := range 5 {
		slots = append(slots, s.admit(c, time.Duration(i)*time.Hour))
	}
	s.adjust(driver.Refund, slots[1])
	s.adjust(driver.Reset, c)
	s.adjust(driver.Refund, slots[3])
	for i := range 5 {
		s.admit(c, time.Duration(i)*time.Hour)
	}
	s.refuse(c, time.Hour)
}
