package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestMaxInFlightLeavesAConnectionForTheQuietClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		newServer := func(h http.Handler) *httptest.Server { return httptest.NewTestServer(t, h) }
		assert.Greater(t, slowDown(newServer, 0).mostAtOnce, 4, "pacing alone lets requests pile up")

		s := slowDown(newServer, 2)
		assert.Equal(t, 3, s.mostAtOnce)
		assert.Equal(t, 200, s.quiet.status)
		assert.Equal(t, 200*time.Millisecond, s.quiet.answered-s.quiet.sent, "it waits for nobody")
		assert.Positive(t, s.busy[429])
		assert.Equal(t, 30, s.busy[200]+s.busy[429])
	})
}
