package keyfunc_test

import (
	"context"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/keyfunc"
)

func fixed(key string) keyfunc.Func { return func(keyfunc.Request) string { return key } }

type userKey struct{}

func withValue(value any) keyfunc.Request {
	r := request("192.0.2.5:1")
	r.Request = r.WithContext(context.WithValue(context.Background(), userKey{}, value))
	return r
}

func TestHeader(t *testing.T) {
	key := keyfunc.Header("x-api-key ")
	assert.Equal(t, key(request("", "X-API-Key", "abc")), key(request("", "X-Api-Key", " abc\t")))
	assert.NotEqual(t, key(request("", "X-API-Key", "abc")), key(request("", "X-Api-Key", "ABC")))
	assert.Empty(t, key(request("", "X-API-Key", " ")))
	assert.Empty(t, key(request("")))

	r := request("")
	r.Host = "Tenant.example"
	assert.Contains(t, keyfunc.Header("host")(r), "tenant.example")
}

func TestOneCredentialIsOneKey(t *testing.T) {
	for _, name := range []string{"authorization", "Proxy-Authorization"} {
		key := func(value string) string { return keyfunc.Header(name)(request("", name, value)) }
		for _, scheme := range []string{"Bearer", "Basic", "DPoP", "Token", "Api-Key"} {
			for _, typed := range []string{strings.ToLower(scheme) + " ", strings.ToUpper(scheme) + " ", scheme + "   ", " " + scheme + "\t"} {
				assert.Equal(t, key(scheme+" aBc"), key(typed+"aBc"), typed)
			}
			assert.NotEqual(t, key(scheme+" aBc"), key(scheme+" abc"))
		}
		assert.NotEqual(t, key("Bearer abc"), key("Basic abc"))
		assert.NotEqual(t, key("abc"), key("ABC"), "a lone word is a credential")
	}
}

func FuzzAuthorization(f *testing.F) {
	f.Add("bEARER", "a b")
	f.Add("my-scheme", "\tx")
	key, word := keyfunc.Header("Authorization"), regexp.MustCompile(`^[-\w]+$`)
	f.Fuzz(func(t *testing.T, scheme, credential string) {
		got := key(request("", "Authorization", scheme+" "+credential))
		if credential = strings.TrimSpace(credential); word.MatchString(scheme) && credential != "" {
			require.Equal(t, got, key(request("", "Authorization", strings.ToUpper(scheme)+"  "+credential)))
			require.True(t, strings.HasSuffix(got, " "+credential))
		}
	})
}

func TestSourcesNeverCollide(t *testing.T) {
	sources := []keyfunc.Func{
		keyfunc.IP(), keyfunc.Global(), keyfunc.Route(), keyfunc.Header("A"), keyfunc.Header("B"), keyfunc.Param("A"),
		keyfunc.Path(), keyfunc.StoredJWT("claims").Subject(), keyfunc.StoredJWT("claims").Claim("a"),
		keyfunc.Value(userKey{}), keyfunc.Join(keyfunc.Header("A"), keyfunc.Header("B")),
	}
	owner, texts := map[string]int{}, []string{"192.0.2.5"}
	for range 3 { // Each round, the client sends the keys of the last.
		var keys []string
		for _, text := range texts {
			r := withValue(text)
			r.Header["A"], r.Header["B"], r.Pattern = []string{text}, []string{text}, text
			r.SetPathValue("A", text)
			r.URL = &url.URL{Path: text}
			r.Framework = &keyfunc.Framework{Value: func(_ keyfunc.Request, key any) any {
				return map[any]any{"claims": jwt.MapClaims{"sub": text, "a": text}}[key]
			}}
			for i, source := range sources {
				key := source(r)
				if first, seen := owner[key]; seen {
					require.Equal(t, first, i, key)
				}
				owner[key], keys = i, append(keys, key)
			}
		}
		texts = keys
	}
}

func TestFirstAndJoin(t *testing.T) {
	r := request("")
	early := keyfunc.First(fixed("a"), fixed("b"))(r)
	assert.Equal(t, early, keyfunc.First(fixed("a"), fixed("c"))(r))
	assert.NotEqual(t, early, keyfunc.First(fixed(""), fixed("a"))(r))
	assert.NotEqual(t, early, keyfunc.First(fixed(""), fixed(early))(r))
	assert.Empty(t, keyfunc.First(fixed(""), fixed(""))(r))

	assert.NotEqual(t, keyfunc.Join(fixed("a:1:b"), fixed("c"))(r), keyfunc.Join(fixed("a"), fixed("b:1:c"))(r))
	assert.Empty(t, keyfunc.Join(fixed("a"), fixed(""))(r))
}

func TestMistakesPanicAtStartUp(t *testing.T) {
	for want, build := range map[string]func(){
		"keyfunc: First needs at least one Func":           func() { keyfunc.First() },
		"keyfunc: Join was given a nil Func at position 1": func() { keyfunc.Join(keyfunc.IP(), nil) },
		"keyfunc: Param needs a name":                      func() { keyfunc.Param("") },
		"keyfunc: Value needs a key":                       func() { keyfunc.Value(nil) },
		"keyfunc: JWT needs a jwt.Keyfunc":                 func() { keyfunc.JWT(nil) },
		"keyfunc: StoredJWT needs a key":                   func() { keyfunc.StoredJWT(nil) },
		"keyfunc: Claim needs a name":                      func() { keyfunc.StoredJWT("user").Claim("org", "") },
		"keyfunc: JWTSubject needs a jwt.Keyfunc":          func() { keyfunc.JWTSubject(nil) },
	} {
		assert.PanicsWithValue(t, want, build)
	}
	assert.Panics(t, func() { keyfunc.Header("X-Key:") })
}

var secret = []byte("test secret")

func sign(t *testing.T, method jwt.SigningMethod, key any, claims jwt.MapClaims) string {
	t.Helper()
	token, err := jwt.NewWithClaims(method, claims).SignedString(key)
	require.NoError(t, err)
	return token
}

func subject(authorization string) string {
	return keyfunc.JWTSubject(func(*jwt.Token) (any, error) { return secret, nil })(request("", "Authorization", authorization))
}

func TestJWTSubject(t *testing.T) {
	valid := func(claims jwt.MapClaims) string { return sign(t, jwt.SigningMethodHS256, secret, claims) }
	alice := jwt.MapClaims{"iss": "one", "sub": "alice"}
	key := subject("Bearer " + valid(alice))
	require.NotEmpty(t, key)
	assert.Equal(t, key, subject(" bEARER  "+valid(jwt.MapClaims{"iss": "one", "sub": "alice", "jti": "2"})+" "))
	assert.NotEqual(t, key, subject("Bearer "+valid(jwt.MapClaims{"iss": "two", "sub": "alice"})))
	assert.NotEqual(t, key, subject("Bearer "+valid(jwt.MapClaims{"iss": "onea", "sub": "lice"})))

	for name, token := range map[string]string{
		"badly signed": sign(t, jwt.SigningMethodHS256, []byte("other"), alice),
		"alg none":     sign(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, alice),
		"expired":      valid(jwt.MapClaims{"sub": "alice", "exp": time.Now().Add(-time.Hour).Unix()}),
		"no subject":   valid(jwt.MapClaims{"iss": "one"}),
		"too long":     valid(jwt.MapClaims{"sub": strings.Repeat("a", 16<<10)}),
		"junk":         "a.b.c",
	} {
		assert.Empty(t, subject("Bearer "+token), name)
	}
	assert.Empty(t, subject("Basic "+valid(alice)))

	value := keyfunc.Value(userKey{})
	assert.Equal(t, key, value(withValue(&jwt.Token{Valid: true, Claims: alice})))
	assert.Equal(t, key, value(withValue(&jwt.RegisteredClaims{Issuer: "one", Subject: "alice"})))
	assert.Empty(t, value(withValue(&jwt.Token{Claims: alice})))
}

type redacted string

func (redacted) String() string { return "***" }

func TestValue(t *testing.T) {
	log, key, id := captureLog(t), keyfunc.Value(userKey{}), 42
	for _, value := range []any{42, uint8(42), 42.0, &id, []byte("42"), redacted("42")} {
		assert.Equal(t, key(withValue("42")), key(withValue(value)), "%T", value)
	}
	assert.Equal(t, key(withValue("::1")), key(withValue(netip.IPv6Loopback())))
	for _, value := range []any{nil, "", (*jwt.Token)(nil), struct{ ID string }{"hidden"}, true} {
		assert.Empty(t, key(withValue(value)), "%T", value)
	}
	assert.Equal(t, 1, strings.Count(log.String(), "cannot make a key"))
	assert.NotContains(t, log.String(), "hidden")
}
