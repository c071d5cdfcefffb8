package main

import (
	"fmt"
	"os"
	"strconv"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/bucket/redisstore"
	"github.com/leakybucket/leakybucket/internal/testenv"
)

// withRedis runs f with a server of its own and a client with default options.
func withRedis(f func(*testenv.Process, *redis.Client)) {
	dir := must(os.MkdirTemp("", "bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	server := must(testenv.StartRedis("redis-server", dir))
	defer server.Stop()
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer func() { check(client.Close()) }()
	f(server, client)
}

// closedStore fails closed, so that no answer can come from the local fallback.
func closedStore(client redis.UniversalClient) *redisstore.Store {
	return must(redisstore.New(client, redisstore.WithOutage(redisstore.FailClosed)))
}

func redisLimiters(client *redis.Client, q quota) []contender {
	check(client.FlushAll(ctx).Err())
	return append([]contender{ourLimiter("leakybucket", client, q)}, redisPeers(client, q)...)
}

func ourLimiter(name string, client redis.UniversalClient, q quota) contender {
	ours := must(bucket.New(q.ours(), bucket.WithStore(closedStore(client), "api")))
	return shared(name, func(key string) bool { return must(ours.Allow(ctx, key)).Allowed })
}

func redisPeers(client redis.UniversalClient, q quota) []contender {
	gcra, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: 1, Period: q.interval, Burst: q.burst}
	fixed := ulule.New(must(ululeredis.NewStore(client)), q.ululeRate())
	return []contender{
		shared("redis_rate", func(key string) bool { return must(gcra.Allow(ctx, key, limit)).Allowed > 0 }),
		shared("ulule", func(key string) bool { return !must(fixed.Get(ctx, key)).Reached }),
	}
}

func redisSection() {
	withRedis(func(_ *testenv.Process, client *redis.Client) {
		comparisonHeader()
		for _, w := range []work{
			{name: "Redis, 64 callers, 10,000 keys", keys: addresses(10_000, ""), callers: 64},
			{name: "Redis, 1 caller, 10,000 keys", keys: addresses(10_000, ""), callers: 1},
			{name: "Redis, 64 callers, 100 keys, refused", keys: addresses(100, ""), callers: 64, refused: true},
		} {
			compare(w, func() []contender {
				if w.refused {
					return redisLimiters(client, shallow)
				}
				return redisLimiters(client, slow)
			})
		}
		if *only != "" {
			return
		}
		fmt.Println()
		tableHeader("Library", "Redis bytes a key, at 50,000 keys")
		used := func() float64 {
			return must(strconv.ParseFloat(must(client.InfoMap(ctx, "memory").Result())["Memory"]["used_memory"], 64))
		}
		for _, c := range redisLimiters(client, slow) {
			check(client.FlushAll(ctx).Err())
			before, keys := used(), addresses(50_000, "")
			for _, key := range keys {
				c.worker()(key)
			}
			fmt.Printf("| %s | %.0f |\n", c.name, (used()-before)/float64(len(keys)))
		}
	})
}
