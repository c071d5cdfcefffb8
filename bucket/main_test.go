package bucket_test

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/leakybucket/leakybucket/bucket"
)

func TestMain(m *testing.M) {
	// The same traces each time, unless the command line says otherwise.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

func newLimiter(t require.TestingT, l bucket.Limit) *bucket.Limiter {
	limiter, err := bucket.New(l)
	require.NoError(t, err)
	return limiter
}

func newMemory(t require.TestingT, maxKeys int) *bucket.Memory {
	m, err := bucket.NewMemory(maxKeys)
	require.NoError(t, err)
	return m
}

func limiterOn(t require.TestingT, m *bucket.Memory, l bucket.Limit) *bucket.Limiter {
	limiter, err := bucket.New(l, bucket.WithStore(m, "test"))
	require.NoError(t, err)
	return limiter
}
