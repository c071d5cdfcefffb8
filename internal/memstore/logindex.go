package memstore

import "sync/atomic"

// logIndex finds a log by its hash. Reading takes no lock, and so may miss a log that
// was just added, or find one that was just removed. Writers hold logs.mu.
type logIndex []atomic.Pointer[logShard]

type logShard struct {
	ids        slots
	logs       []atomic.Pointer[log]
	used, live int // ids written, and logs that are not nil
}

func (x logIndex) shard(hash uint64) *atomic.Pointer[logShard] { return &x[int(hash)&(len(x)-1)] }

func (x logIndex) get(hash uint64) *log {
	if s := x.shard(hash).Load(); s != nil {
		if i, ok := s.ids.probe(hash); ok {
			return s.logs[i].Load()
		}
	}
	return nil
}

func (x logIndex) add(g *log) {
	s := x.shard(g.hash).Load()
	if s == nil {
		s = &logShard{}
	}
	if s.used >= len(s.ids)*7/8 {
		s = s.rebuild()
		x.shard(g.hash).Store(s)
	}
	s.put(g.rule.word(g.hash), g)
}

func (x logIndex) remove(g *log) {
	s := x.shard(g.hash).Load()
	i, _ := s.ids.probe(g.hash)
	s.logs[i].Store(nil)
	s.live--
}

// cursor is a place in a round of all slots.
type cursor struct{ shard, slot int }

// next moves c on, and returns the log in its slot, which may have none.
func (x logIndex) next(c *cursor) *log {
	if s := x[c.shard].Load(); s != nil && c.slot < len(s.logs) {
		c.slot++
		return s.logs[c.slot-1].Load()
	}
	*c = cursor{shard: (c.shard + 1) % len(x)}
	return nil
}

func (s *logShard) put(word uint64, g *log) {
	s.logs[s.ids.claim(word, &s.used)].Store(g)
	s.live++
}

func (s *logShard) rebuild() *logShard {
	size := max(8, 2*s.live)
	next := &logShard{ids: make(slots, size), logs: make([]atomic.Pointer[log], size)}
	for i := range s.logs {
		if g := s.logs[i].Load(); g != nil {
			next.put(s.ids[i].Load(), g)
		}
	}
	return next
}
