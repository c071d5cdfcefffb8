package main

import (
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

//nolint:noctx // The bubble ends a call that hangs.
func TestLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Build the limiter inside the bubble, so that it reads the bubble's clock.
		client := httptest.NewTestServer(t, app()).Client()
		get := func() int {
			resp, err := client.Get("http://example.com/")
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			return resp.StatusCode
		}
		assert.Equal(t, []int{200, 200, 200, 429}, []int{get(), get(), get(), get()})
		time.Sleep(6 * time.Second) // This takes no real time.
		assert.Equal(t, []int{200, 429}, []int{get(), get()})
	})
}
