package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/leakybucket/leakybucket/policy"
)

// refusals counts refusals by account and rule. Strangers count as one, so that no
// client can make it grow.
type refusals struct {
	mu     sync.Mutex
	counts map[string]int
}

func (r *refusals) observe(e policy.Event) {
	if e.Outcome != policy.Refused {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[string]int{}
	}
	r.counts[fmt.Sprintf("%s by %s (%v)", cmp.Or(accountOf(e.Request).name, "strangers"), e.Rule, e.Limit)]++
}

// takeTop describes the n highest counts, and starts afresh.
func (r *refusals) takeTop(n int) (top []string) {
	r.mu.Lock()
	counts := r.counts
	r.counts = nil
	r.mu.Unlock()
	ranked := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for _, who := range ranked[:min(n, len(ranked))] {
		top = append(top, fmt.Sprintf("%s: %d", who, counts[who]))
	}
	return top
}
