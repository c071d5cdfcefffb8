package bucket

import (
	"errors"
	"fmt"
	"time"
)

var (
	// ErrOverflow means that the request does not fit in the queue, or that its
	// wait would outlast the context's deadline. Nothing was charged. The error is
	// an [*OverflowError].
	ErrOverflow = errors.New("bucket: overflow")
	// ErrCost means that no retry can succeed. Nothing was charged.
	ErrCost = errors.New("bucket: the cost can never fit")
)

// Decision is the answer to one request.
type Decision struct {
	Allowed    bool
	Remaining  int           // how many more would pass now without waiting
	Delay      time.Duration // if allowed, how long the request waits
	RetryAfter time.Duration // if refused, when it would be allowed if nobody else spent; 0 is never
	ResetAfter time.Duration // when the bucket will be empty, or the quota renews
	// Fault is the store's failure, if the decision was made without the store.
	Fault error
}

// OverflowError is an [ErrOverflow] with its retry time.
type OverflowError struct {
	Reason     string
	RetryAfter time.Duration // 0 if no retry can succeed
}

func (e *OverflowError) Error() string {
	if e.RetryAfter == 0 {
		return fmt.Sprintf("%v: %s; a retry will not help", ErrOverflow, e.Reason)
	}
	return fmt.Sprintf("%v: %s; retry after %v", ErrOverflow, e.Reason, e.RetryAfter)
}

// Unwrap returns [ErrOverflow].
func (e *OverflowError) Unwrap() error { return ErrOverflow }
