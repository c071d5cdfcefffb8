package memstore

import (
	"math/bits"
	"sync/atomic"
)

const (
	// shardKeys is the most that a shard's share of the cap can be. It bounds the
	// work of one rebuild.
	shardKeys = 4096
	// maxTag is the highest tag of a rule, and the mask of the bits that hold one.
	maxTag = 1<<12 - 1
)

// shardCount is a power of two, so that a hash's low bits pick its shard.
func shardCount(maxKeys int) int { return 1 << bits.Len(uint((maxKeys-1)/shardKeys)) }

// slots is the index of one shard, probed linearly and read without a lock. A free
// slot is 0. Any other is written once, with a word: a bucket's hash, whose low
// bits give way to its rule's tag. Those bits picked the shard, so little is lost.
type slots []atomic.Uint64

func (r *rule) word(hash uint64) uint64 { return hash&^maxTag | r.tag }

// probe returns the slot for a hash or a word, or else the free slot where it belongs.
func (s slots) probe(hash uint64) (slot int, found bool) {
	hash &^= maxTag
	home, _ := bits.Mul64(hash, uint64(len(s)))
	for i := int(home); ; {
		if word := s[i].Load(); word == 0 || word&^maxTag == hash {
			return i, word != 0
		}
		if i++; i == len(s) {
			i = 0
		}
	}
}

// claim returns the slot for a word, and counts it in used if it was free.
func (s slots) claim(word uint64, used *int) int {
	i, found := s.probe(word)
	if !found {
		s[i].Store(word)
		*used++
	}
	return i
}
