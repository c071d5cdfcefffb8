package memstore

// Handle lets a public type hold a Store without showing it: the type embeds a Handle,
// and the library's own packages get at the Store with [Of].
type Handle struct{ held *Store }

// NewHandle returns a Handle that holds s.
func NewHandle(s *Store) Handle { return Handle{s} }

func (h Handle) unwrap() *Store { return h.held }

// Of returns the Store of a value that embeds a [Handle], or nil if that is zero.
func Of(holder interface{ unwrap() *Store }) *Store { return holder.unwrap() }
