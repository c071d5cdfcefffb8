package storetest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/storetest"
)

func TestMemory(t *testing.T) {
	store, err := bucket.NewMemory(1000)
	require.NoError(t, err)
	storetest.Run(t, store)
}
