package bucket_test

import (
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/leakybucket/leakybucket/bucket"
)

// Each round has a table grow and then evict. The thread's CPU time leaves out
// preemption, and collection is off, so that what remains is the table's own work.
func BenchmarkLongestCall(b *testing.B) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	threadTime := func() time.Duration {
		var t unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
			b.Fatal(err)
		}
		return time.Duration(t.Nano())
	}
	var longest time.Duration
	for b.Loop() {
		allow := allowing(newLimiter(b, bucket.PerHour(10)))()
		runtime.GC()
		for i, last := 0, threadTime(); i < 2_000_000; i++ {
			allow(strconv.Itoa(i))
			now := threadTime()
			longest, last = max(longest, now-last), now
		}
	}
	b.ReportMetric(float64(longest.Microseconds()), "µs-longest")
}
