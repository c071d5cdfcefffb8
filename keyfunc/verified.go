package keyfunc

import (
	"math/rand/v2"
	"strings"
	"sync"
	"time"
)

const (
	// rememberFor bounds how long a withdrawn signing key goes on counting.
	rememberFor = time.Minute
	// rememberBytes bounds the memory for one verifier's tokens.
	rememberBytes = 32 << 20
	// entryBytes is a token's share of a map that has just grown.
	entryBytes = 128
)

// verified remembers the keys of tokens that passed. It is emptied a minute after its
// first token was checked, and takes no more once it is full, so a flood pushes out nothing.
type verified struct {
	// A reader takes any one lock, and a writer all. A single one would pass from core
	// to core twice for each token, which takes as long as the rest.
	locks [8]struct {
		sync.RWMutex
		_ [64]byte
	}
	tokens map[string]verdict
	bytes  int
	since  time.Time // no token here was checked earlier
}

type verdict struct {
	keys    []string // for each field
	expires int64    // in Unix seconds
}

// get returns the token's ith key, unless the token has to be verified.
func (v *verified) get(token string, i int, now time.Time) (key string, ok bool) {
	lock := &v.locks[rand.IntN(len(v.locks))]
	lock.RLock()
	known, since := v.tokens[token], v.since
	lock.RUnlock()
	if i >= len(known.keys) || now.Unix() >= known.expires || now.Sub(since) >= rememberFor {
		return "", false
	}
	return known.keys[i], true
}

// put remembers a token whose verification began at checked, if there is room.
func (v *verified) put(token string, keys []string, expires int64, checked time.Time) {
	size := entryBytes + allocated(token)
	for _, key := range keys {
		size += allocated(key)
	}
	for i := range v.locks {
		v.locks[i].Lock()
	}
	if v.tokens == nil || checked.Sub(v.since) >= rememberFor {
		v.tokens, v.bytes, v.since = map[string]verdict{}, 0, checked
	}
	if v.bytes+size <= rememberBytes && !checked.Before(v.since) {
		// The token is cut from a header, which may be far longer.
		v.tokens[strings.Clone(token)], v.bytes = verdict{keys, expires}, v.bytes+size
	}
	for i := range v.locks {
		v.locks[i].Unlock()
	}
}

// allocated allows for a string's header, and for the allocator's rounding up.
func allocated(s string) int { return 32 + len(s) + len(s)/5 }
