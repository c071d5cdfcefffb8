package memstore

import "slices"

// entryBytes is the size of a driver.Entry. overheadBytes covers a log's struct,
// and its places in the index and in its rule's list.
const entryBytes, overheadBytes = 16, 160

// Callers of these functions hold l.mu, and g.mu if anybody else can reach g.

func (l *logs) add(g *log) {
	l.enter(g)
	l.index.add(g) // From here on, others can reach it.
}

func (l *logs) remove(g *log) {
	l.index.remove(g)
	l.leave(g)
	g.removed = true
}

func (l *logs) recount(g *log) {
	if int(g.counted) != len(g.array) {
		l.leave(g)
		l.enter(g)
	}
}

func (l *logs) enter(g *log) {
	g.counted = int32(len(g.array))
	list := g.list()
	g.place, *list = int32(len(*list)), append(*list, g)
	l.tally(g, 1)
}

func (l *logs) leave(g *log) {
	list := g.list()
	last := len(*list) - 1
	(*list)[g.place], (*list)[last].place = (*list)[last], g.place
	(*list)[last], *list = nil, (*list)[:last]
	if last < cap(*list)/4-64 { // A flood that has passed leaves no long list behind.
		*list = slices.Clone(*list)
	}
	l.tally(g, -1)
}

func (l *logs) tally(g *log, sign int64) {
	bytes := sign * (overheadBytes + entryBytes*int64(g.counted))
	l.count, l.bytes = l.count+sign, l.bytes+bytes
	g.rule.held[logCount].Add(sign)
	g.rule.held[logBytes].Add(bytes)
}

func (g *log) list() *[]*log {
	if g.counted > smallLog {
		return &g.rule.large
	}
	return &g.rule.small
}
