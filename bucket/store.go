package bucket

import "github.com/leakybucket/leakybucket/bucket/driver"

// Store holds buckets. [Memory] is one, and package redisstore has another. To
// write your own, see package driver.
type Store = driver.Store
