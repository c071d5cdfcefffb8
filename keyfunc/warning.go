package keyfunc

import (
	"log/slog"
	"sync/atomic"
)

// warning is logged at most once.
type warning struct{ logged atomic.Bool }

// due reports whether the caller is the one to log it.
func (w *warning) due() bool { return !w.logged.Load() && !w.logged.Swap(true) }

func (w *warning) log(message string, args ...any) {
	if w.due() {
		slog.Warn("leakybucket: "+message, args...)
	}
}
