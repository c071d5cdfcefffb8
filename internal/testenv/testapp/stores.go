package testapp

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/internal/testenv"
	"github.com/leakybucket/leakybucket/policy"
)

func init() { logging.Disable() }

// Quiet logs nothing.
var Quiet = slog.New(slog.DiscardHandler)

// EachStore runs f for memory and for Redis. Each call of fresh gives an empty store.
func EachStore(t *testing.T, f func(t *testing.T, fresh func() bucket.Store)) {
	t.Helper()
	t.Run("memory", func(t *testing.T) { f(t, MemoryStores(t)) })
	t.Run("redis", func(t *testing.T) { f(t, RedisStores(t)) })
}

// MemoryStores returns a function that makes empty stores in memory.
func MemoryStores(t *testing.T) func() bucket.Store {
	return func() bucket.Store {
		store, err := bucket.NewMemory(1000)
		require.NoError(t, err)
		return store
	}
}

// RedisStores starts a Redis, and returns a function that makes empty stores on it.
func RedisStores(t testing.TB) func() bucket.Store {
	client := connect(t, testenv.Redis(t, "redis-server").Addr)
	var n atomic.Int64
	return func() bucket.Store {
		return patientStore(t, client, redisstore.WithPrefix(strconv.FormatInt(n.Add(1), 10)))
	}
}

// RedisAt returns one replica's store on the Redis at addr.
func RedisAt(t testing.TB, addr string) bucket.Store { return patientStore(t, connect(t, addr)) }

func connect(t testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// patientStore leaves every decision to Redis, however busy the machine is.
func patientStore(t testing.TB, client *redis.Client, opts ...redisstore.Option) bucket.Store {
	store, err := redisstore.New(client, append(opts, redisstore.WithTimeout(10*time.Second), redisstore.WithOutage(redisstore.FailClosed))...)
	require.NoError(t, err)
	return store
}

// NewPolicy returns a policy that logs nothing.
func NewPolicy(t *testing.T, c policy.Config) *policy.Policy {
	t.Helper()
	c.Logger = Quiet
	p, err := policy.New(c)
	require.NoError(t, err)
	return p
}

// NewLimiter returns a limiter on store.
func NewLimiter(t *testing.T, store bucket.Store, l bucket.Limit) *bucket.Limiter {
	t.Helper()
	limiter, err := bucket.New(l, bucket.WithStore(store, "inside"))
	require.NoError(t, err)
	return limiter
}
