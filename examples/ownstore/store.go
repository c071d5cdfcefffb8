package main

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/leakybucket/leakybucket/bucket/driver"
)

// mapStore keeps a driver.State for each bucket. Nothing bounds how many are in
// use at once, so it is not for keys that strangers choose.
type mapStore struct {
	mu      sync.Mutex
	start   time.Time
	states  map[driver.ID]driver.State
	sweepAt int // how many states there are when the drained ones are next deleted
}

func newMapStore() *mapStore {
	return &mapStore{start: time.Now(), states: map[driver.ID]driver.State{}}
}

// now does not run backwards when the system's clock is set.
func (m *mapStore) now() int64 { return m.start.UnixNano() + int64(time.Since(m.start)) }

func (m *mapStore) Decide(ctx context.Context, charges []driver.Charge) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now, fit := m.now(), true
	for i := range charges {
		state := m.states[charges[i].ID()]
		fit = state.Check(&charges[i], now) && fit
	}
	if !fit {
		return false, nil
	}
	for i := range charges {
		state := m.states[charges[i].ID()]
		state.Take(&charges[i], now)
		m.save(charges[i].ID(), state, now)
	}
	return true, nil
}

func (m *mapStore) Adjust(ctx context.Context, adjustments []driver.Adjustment) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	for _, a := range adjustments {
		state := m.states[a.ID()]
		state.Adjust(&a, now)
		m.save(a.ID(), state, now)
	}
	return nil
}

func (m *mapStore) save(id driver.ID, state driver.State, now int64) {
	m.states[id] = state
	if len(m.states) > m.sweepAt {
		maps.DeleteFunc(m.states, func(_ driver.ID, s driver.State) bool { return s.EmptyAt <= now })
		m.sweepAt = 2 * len(m.states)
	}
}
