package memstore

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// resource is something that the store has only so much of.
type resource int

const (
	bucketCount resource = iota
	logCount
	logBytes
	resources // how many there are
)

// rule counts what is held under one name, in all of its tiers.
type rule struct {
	tag  uint64 // marks its slots; from 1 to maxTag
	held [resources]atomic.Int64
	// Its logs, by whether they have more room than smallLog. Guarded by logs.mu.
	small, large []*log
}

// rules knows who holds what, so that a flood of keys costs only its own rule. A
// name is never forgotten, and those that come after maxTag-1 others count as one.
type rules struct {
	mu      sync.Mutex // for adding one
	byName  sync.Map   // from id.name to *rule
	byTag   atomic.Pointer[[]*rule]
	largest [resources]atomic.Pointer[rule] // as last seen
}

// of returns the rule of a bucket.
func (rs *rules) of(id id) *rule {
	if r, ok := rs.byName.Load(id.name); ok {
		return r.(*rule)
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r, ok := rs.byName.Load(id.name); ok {
		return r.(*rule)
	}
	all := rs.all()
	if len(all) == maxTag {
		return all[maxTag-1]
	}
	r := &rule{tag: uint64(len(all) + 1)}
	all = append(all, r)
	rs.byTag.Store(&all)
	rs.byName.Store(id.name, r)
	return r
}

func (rs *rules) all() []*rule {
	if all := rs.byTag.Load(); all != nil {
		return *all
	}
	return nil
}

// inSlot returns the rule whose tag a slot's word bears.
func (rs *rules) inSlot(word uint64) *rule { return rs.all()[word&maxTag-1] }

// rivals is how many rules one search for the largest looks at, so that the cost
// of a new key does not grow with their number.
const rivals = 16

// holdsMost returns the rule that must give way when asker needs more of what has
// run out. It compares asker, its own last answer, and up to rivals others. A flood
// asks all the time, so the answer is never a rule that holds less than the flood.
// A tie goes against the other, since asker may hold nothing but the new key.
func (rs *rules) holdsMost(what resource, asker *rule) *rule {
	last, all := rs.largest[what].Load(), rs.all()
	most, from := asker, rand.IntN(len(all))
	compare := func(r *rule) {
		if r != nil && r.held[what].Load() >= most.held[what].Load() {
			most = r
		}
	}
	compare(last)
	for i := range min(rivals, len(all)) {
		compare(all[(from+i)%len(all)])
	}
	if most != last {
		rs.largest[what].Store(most)
	}
	return most
}
