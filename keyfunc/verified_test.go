package keyfunc_test

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/keyfunc"
)

// issuer counts verifications, and can be slow or withdraw its key.
type issuer struct {
	checks    atomic.Int64
	withdrawn bool
	delay     time.Duration
}

func (i *issuer) key(*jwt.Token) (any, error) {
	i.checks.Add(1)
	defer time.Sleep(i.delay)
	if i.withdrawn {
		return []byte("the next secret"), nil
	}
	return secret, nil
}

func TestOneVerificationServesEveryKey(t *testing.T) {
	var from issuer
	claims, r := keyfunc.JWT(from.key), signed(t, jwt.MapClaims{"sub": "alice", "org": "acme", "team": "red"})
	user, org := claims.Subject(), claims.Claim("org")
	for range 3 {
		assert.Contains(t, user(r), "alice")
		assert.Contains(t, org(r), "acme")
	}
	assert.EqualValues(t, 1, from.checks.Load())
	assert.Zero(t, testing.AllocsPerRun(100, func() { user(r) }))
	assert.Contains(t, claims.Claim("team")(r), "red", "a key that is made later")

	captureLog(t)
	assert.Empty(t, keyfunc.JWTSubject(from.key, jwt.WithAudience("api"))(r), "other options have their own verdict")
	assert.Empty(t, keyfunc.JWTSubject((&issuer{withdrawn: true}).key)(r), "and so have other keys")
}

func TestOnlyTheWholeTokenIsRemembered(t *testing.T) {
	key, text := keyfunc.JWTSubject(theSecret), sign(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"sub": "alice"})
	require.NotEmpty(t, key(bearer(text)))
	for i := range len(text) {
		assert.Empty(t, key(bearer(text[:i]+"!"+text[i+1:])), i)
		assert.Empty(t, key(bearer(text[:i])), i)
	}
}

func TestKeysTooLongToRememberAreStillRight(t *testing.T) {
	long, claims := strings.Repeat("a", 11_000), keyfunc.JWT(theSecret)
	keys, r := []keyfunc.Func{claims.Claim("a"), claims.Claim("a", "b")}, signed(t, jwt.MapClaims{"a": map[string]any{"b": long}})
	for _, key := range append(keys, keys...) {
		assert.Contains(t, key(r), long)
	}
}

func TestAVerdictEndsWithTheToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, r := keyfunc.JWTSubject(theSecret), signed(t, jwt.MapClaims{"sub": "alice", "exp": time.Now().Unix() + 10})
		lenient := keyfunc.JWTSubject(theSecret, jwt.WithLeeway(5*time.Second), jwt.WithJSONNumber())
		require.NotEmpty(t, key(r))
		require.NotEmpty(t, lenient(r))
		time.Sleep(10*time.Second - 1)
		assert.NotEmpty(t, key(r))
		time.Sleep(time.Nanosecond)
		assert.Empty(t, key(r))
		assert.NotEmpty(t, lenient(r))
		time.Sleep(5 * time.Second)
		assert.Empty(t, lenient(r))

		early := signed(t, jwt.MapClaims{"sub": "alice", "nbf": time.Now().Unix() + 1})
		assert.Empty(t, key(early))
		time.Sleep(time.Second)
		assert.NotEmpty(t, key(early), "a failure is not remembered")
	})
}

func TestAParsersOwnClockIsObeyed(t *testing.T) {
	now := time.Now()
	key := keyfunc.JWTSubject(theSecret, jwt.WithTimeFunc(func() time.Time { return now }))
	r := signed(t, jwt.MapClaims{"sub": "alice", "exp": now.Add(time.Hour).Unix()})
	require.NotEmpty(t, key(r))
	now = now.Add(time.Hour)
	assert.Empty(t, key(r))
}

func TestAWithdrawnKeyStopsCountingWithinAMinute(t *testing.T) {
	for _, delay := range []time.Duration{0, 40 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			from := issuer{delay: delay}
			key, r := keyfunc.JWTSubject(from.key, jwt.WithValidMethods([]string{"HS256"})), signed(t, jwt.MapClaims{"sub": "alice"})
			require.NotEmpty(t, key(r))
			from.withdrawn = true
			time.Sleep(time.Minute - delay - 1)
			assert.NotEmpty(t, key(r))
			time.Sleep(time.Nanosecond)
			assert.Empty(t, key(r))
		})
	}
}

func TestFloodsPushOutNoTokenAndMemoryIsBounded(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		var from issuer
		key, good := keyfunc.JWTSubject(from.key), make([]keyfunc.Request, 100)
		for i := range good {
			good[i] = signed(t, jwt.MapClaims{"sub": i})
			key(good[i])
		}
		before, padding := heap(), strings.Repeat("a", 10_000)
		for i := range 2_000 { // The valid ones and their keys come to 47 MB.
			text := sign(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"sub": padding + strconv.Itoa(i)})
			require.NotEmpty(t, key(bearer(text)))
			require.Empty(t, key(bearer(sign(t, jwt.SigningMethodHS256, []byte("forged"), jwt.MapClaims{"sub": i}))))
		}
		assert.Less(t, heap()-before, int64(32<<20))
		from.checks.Store(0)
		for _, r := range good {
			require.NotEmpty(t, key(r))
		}
		assert.Zero(t, from.checks.Load())

		time.Sleep(time.Minute)
		late := signed(t, jwt.MapClaims{"sub": padding})
		for range 2 {
			assert.Contains(t, key(late), padding)
		}
		assert.EqualValues(t, 1, from.checks.Load(), "there is room again")
	})
}

func TestConcurrentCallersGetTheirOwnKeys(t *testing.T) {
	claims, requests := keyfunc.JWT(theSecret), make([]keyfunc.Request, 200)
	for i := range requests {
		requests[i] = signed(t, jwt.MapClaims{"a": i, "b": i, "c": i, "d": i})
	}
	var wg sync.WaitGroup
	for _, name := range []string{"a", "b", "c", "d"} {
		wg.Go(func() {
			key := claims.Claim(name)
			for i, r := range slices.Repeat(requests, 2) {
				assert.Equal(t, `claim:["`+name+`"]:0:`+strconv.Itoa(i%len(requests)), key(r))
			}
		})
	}
	wg.Wait()
}
