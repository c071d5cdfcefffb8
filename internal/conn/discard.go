package conn

import (
	"io"
	"net/http"
	"time"
)

// Discard reads away the body of a request that is about to be refused, so that
// the connection can be kept. Closing it with a body unread would reset it, which
// a proxy takes for a failed server. If the body does not end soon, the connection
// is closed after the answer.
func Discard(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 && hasBody(r) && !discard(serverWriter(w), r) {
		w.Header().Set("Connection", "close")
	}
}

// discard reports whether the body has ended.
func discard(server http.ResponseWriter, r *http.Request) bool {
	readTimeout, writeTimeout := timeouts(r.Context())
	limit := patience(writeTimeout)
	d, ok := server.(deadlines)
	if !ok || d.SetReadDeadline(after(limit)) != nil {
		return !awaitsContinue(r) && drainWithoutDeadline(r, limit)
	}
	if awaitsContinue(r) || !drain(r.Body, r.ContentLength) {
		closeAfterReply(server) // The deadline stays, and bounds the server's own attempt.
		return false
	}
	// A wrapper may have ended before the server's body did.
	if unwrapped(r) {
		readTimeout = 0
	}
	_ = d.SetReadDeadline(after(readTimeout))
	return true
}

// patience is how long an answer that is ready may wait for a body that nobody wants.
func patience(writeTimeout time.Duration) time.Duration {
	const longest = 500 * time.Millisecond
	if writeTimeout > 0 {
		return min(longest, writeTimeout/4)
	}
	return longest
}

// mayLeaveRead reports whether a read of r's body can be left for an HTTP/1 server to
// end. It must write no trailers. And the server clears its ReadTimeout as it ends the
// read, and then waits for the rest of the body unless the client asked to close.
func mayLeaveRead(r *http.Request) bool {
	readTimeout, _ := timeouts(r.Context())
	return unwrapped(r) && r.ContentLength > 0 && (readTimeout == 0 || r.Close)
}

// drainWithoutDeadline is for a writer that hides its deadlines. A read cannot then
// be ended, only left behind or waited for, as the server would before any answer.
func drainWithoutDeadline(r *http.Request, limit time.Duration) bool {
	if r.ContentLength < 0 {
		return false // It may be a stream, whose sender is waiting for the answer.
	}
	body, length := r.Body, r.ContentLength
	if !mayLeaveRead(r) {
		return drain(body, length)
	}
	ended := make(chan bool, 1)
	go func() { ended <- drain(body, length) }()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case ok := <-ended:
		return ok
	case <-timer.C:
		return false
	}
}

// drain reads a body of a declared length, or -1, and reports whether it ended. It
// gives up 1 MiB past that length, since a wrapper may be inflating the body.
func drain(body io.Reader, length int64) bool {
	_, err := io.CopyN(io.Discard, body, max(length, 0)+1<<20+1)
	return finished(err)
}
