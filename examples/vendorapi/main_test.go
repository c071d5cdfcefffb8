package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/internal/testenv"
)

func TestCopiesShareThePaceAndAPause(t *testing.T) {
	vendor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/busy" {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer vendor.Close()
	shared := redis.NewClient(&redis.Options{Addr: testenv.Redis(t, "redis-server").Addr})
	defer func() { assert.NoError(t, shared.Close()) }()

	start := time.Now()
	for _, call := range []struct {
		path      string
		status    int
		notBefore time.Duration
	}{
		{"/", 200, 0},
		{"/", 200, 100 * time.Millisecond},
		{"/busy", 429, 200 * time.Millisecond},
		{"/", 200, 1200 * time.Millisecond},
	} {
		// Each call has a store and a client of its own, as another process would.
		store, err := redisstore.New(shared)
		require.NoError(t, err)
		client, err := newClient(store)
		require.NoError(t, err)
		status, err := fetch(t.Context(), client, vendor.URL+call.path)
		require.NoError(t, err)
		assert.Equal(t, call.status, status)
		assert.GreaterOrEqual(t, time.Since(start), call.notBefore)
	}
}
