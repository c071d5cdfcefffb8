package main

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/storetest"
)

func TestContract(t *testing.T) { storetest.Run(t, newMapStore()) }

func TestDrainedBucketsAreDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMapStore()
		limiter, err := bucket.New(bucket.PerSecond(1), bucket.WithStore(store, "test"))
		require.NoError(t, err)
		for i := range 1000 {
			_, err := limiter.Allow(t.Context(), strconv.Itoa(i))
			require.NoError(t, err)
			time.Sleep(100 * time.Millisecond)
		}
		require.LessOrEqual(t, len(store.states), 20)
	})
}

func Example() {
	main()
	// Output:
	// allowed true, 1 remaining, retry after 0s
	// allowed true, 0 remaining, retry after 0s
	// allowed false, 0 remaining, retry after 1h0m0s
}
