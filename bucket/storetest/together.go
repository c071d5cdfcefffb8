package storetest

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/driver"
)

func concurrent(s suite) {
	for _, l := range []bucket.Limit{hourly.Burst(50), hourly.Queue(49), bucket.PerHour(50).Strict()} {
		require.Len(s, s.race(copies(200, s.charge(l, l.String(), 1))), 50, l)
	}
}

func allOrNone(s suite) {
	wide, log, narrow := s.charge(hourly.Burst(5), "wide", 1), s.charge(bucket.PerHour(5).Strict(), "log", 1), s.charge(hourly, "narrow", 1)
	checked := s.charge(hourly, "checked", 1)
	checked.CheckOnly = true
	fit, got := s.decide(wide, log, checked, narrow)
	require.True(s, fit)
	require.Equal(s, []int{4, 4, 1, 0}, []int{got[0].Remaining, got[1].Remaining, got[2].Remaining, got[3].Remaining})

	for range 2 {
		fit, got = s.decide(wide, log, narrow)
		require.False(s, fit)
		require.Equal(s, []bool{true, true, false}, []bool{got[0].Allowed, got[1].Allowed, got[2].Allowed})
		require.Equal(s, []int{4, 4}, []int{got[0].Remaining, got[1].Remaining}, "a charge that was not made does not count")
		s.about(time.Hour, got[2].RetryAfter)
	}
	narrow.CheckOnly = true
	fit, got = s.decide(narrow, wide)
	require.False(s, fit, "a check that does not fit stops the others")
	require.Equal(s, 4, got[1].Remaining, "charges after a refusal are answered too")
	require.Equal(s, []int{4, 4, 1}, []int{s.remaining(wide), s.remaining(log), s.remaining(checked)})
}

// sharedBucket has five clients flood a shared bucket that has room for one more.
func sharedBucket(s suite) {
	shared := s.charge(hourly.Burst(6), "shared", 1)
	for client := range 5 {
		var calls [][]driver.Charge
		for i := range 20 {
			charges := []driver.Charge{shared, s.charge(hourly, fmt.Sprint(client), 1)}
			charges[0], charges[i%2] = charges[i%2], charges[0]
			calls = append(calls, charges)
		}
		require.Len(s, s.race(calls), 1)
		require.Equal(s, 5-client, s.remaining(shared))
	}
}

// longCalls has a policy's worth of entries in each call.
func longCalls(s suite) {
	var charges []driver.Charge
	for i := range 150 {
		charges = append(charges, s.charge(hourly, fmt.Sprint(i), 1), s.charge(hourly.Strict(), fmt.Sprint(i), 1))
	}
	last := s.admit(s.charge(hourly, "last", 1), 0)
	fit, _ := s.decide(append(charges, last)...)
	require.False(s, fit)
	for range 2 {
		fit, made := s.decide(charges...)
		require.True(s, fit)
		s.refuse(charges[len(charges)-1], time.Hour)
		s.apply(driver.AppendRefunds(nil, made...)...)
	}
}
