package keyfunc_test

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/keyfunc"
)

func theSecret(*jwt.Token) (any, error) { return secret, nil }

func bearer(token string) keyfunc.Request {
	return request("192.0.2.5:1", "Authorization", "Bearer "+token)
}

func signed(t *testing.T, claims jwt.MapClaims) keyfunc.Request {
	t.Helper()
	return bearer(sign(t, jwt.SigningMethodHS256, secret, claims))
}

// oneLine asserts that the log is one line, which has each of words.
func oneLine(t *testing.T, log *bytes.Buffer, words ...string) {
	t.Helper()
	assert.Equal(t, 1, strings.Count(log.String(), "\n"), log.String())
	for _, word := range words {
		assert.Contains(t, log.String(), word)
	}
}

// keysFor returns the subject's key by every way that a token can reach us.
func keysFor(t *testing.T, id string) []string {
	t.Helper()
	text := sign(t, jwt.SigningMethodHS256, secret, jwt.MapClaims{"iss": "one", "sub": json.RawMessage(id)})
	keys := []string{subject("Bearer " + text), keyfunc.JWTSubject(theSecret, jwt.WithJSONNumber())(bearer(text))}
	for _, opts := range [][]jwt.ParserOption{nil, {jwt.WithJSONNumber()}} {
		token, err := jwt.Parse(text, theSecret, opts...)
		require.NoError(t, err)
		keys = append(keys, keyfunc.Value(userKey{})(withValue(token)), keyfunc.StoredJWT(userKey{}).Subject()(withValue(token)))
	}
	return keys
}

func TestDistinctIDsNeverMerge(t *testing.T) {
	log, owner := captureLog(t), map[string]int{}
	for i, spellings := range [][]string{
		{`41`, `"41"`, `41.0`, `4.1e1`}, {`42`}, {`0`}, {`-41`}, {`41.5`}, {`"041"`},
		{`9007199254740992`}, {`9007199254740993`, `"9007199254740993"`}, {`123456789012345678901234567890`},
		{`true`}, {`"true"`}, {`false`}, {`[41]`}, {`"[41]"`}, {`["a","b"]`}, {`["a,b"]`},
		{`[9007199254740992]`}, {`[9007199254740993]`}, {`{"id":9007199254740992}`}, {`{"id":9007199254740993}`},
		{`{"id":1,"kind":"user"}`, `{"kind": "user", "id": 1}`},
	} {
		want := keysFor(t, spellings[0])[0]
		require.NotEmpty(t, want, spellings)
		require.NotContains(t, owner, want, spellings)
		owner[want] = i
		for _, id := range spellings {
			for way, key := range keysFor(t, id) {
				assert.Equal(t, want, key, "%s, way %d", id, way)
			}
		}
	}
	assert.Empty(t, log.String())
	for _, id := range []string{`null`, `""`, `[]`, `{}`} {
		assert.Empty(t, strings.Join(keysFor(t, id), ""), id)
	}
	key := keyfunc.JWTSubject(theSecret)
	assert.NotEqual(t, key(signed(t, jwt.MapClaims{"iss": 1, "sub": "a"})), key(signed(t, jwt.MapClaims{"iss": 2, "sub": "a"})))
}

func FuzzClaims(f *testing.F) {
	f.Add(`9007199254740993`, `9007199254740992`)
	f.Add(`{"a":[1e30]}`, `"x"`)
	f.Fuzz(func(t *testing.T, a, b string) {
		var first, second any
		if json.Unmarshal([]byte(a), &first) != nil || json.Unmarshal([]byte(b), &second) != nil {
			return
		}
		captureLog(t)
		keys := keysFor(t, a)
		require.Equal(t, keys[0], keys[2], "a stored token gives the same key")
		_, firstIsText := first.(string)
		_, secondIsText := second.(string)
		if keys[0] != "" && firstIsText == secondIsText && !assert.ObjectsAreEqual(first, second) {
			require.NotEqual(t, keys[0], keysFor(t, b)[0])
		}
	})
}

type tenantClaims struct {
	jwt.RegisteredClaims
	User int64 `json:"sub"`
	Org  int64 `json:"org_id"`
}

type otherLibrarysClaims map[string]any

func TestClaimIsOneKeyWhereverItIsFound(t *testing.T) {
	const org = 1<<60 + 1
	claims := jwt.MapClaims{"iss": "one", "sub": 7, "org_id": int64(org)}
	verified, stored := keyfunc.JWT(theSecret), keyfunc.StoredJWT(userKey{})
	user, tenant := verified.Subject()(signed(t, claims)), verified.Claim("org_id")(signed(t, claims))
	require.Contains(t, tenant, "1152921504606846977")
	typed := &tenantClaims{jwt.RegisteredClaims{Issuer: "one"}, 7, org}
	for _, value := range []any{
		claims, &claims, map[string]any(claims), otherLibrarysClaims(claims), typed, *typed, &jwt.Token{Valid: true, Claims: typed},
	} {
		assert.Equal(t, tenant, stored.Claim("org_id")(withValue(value)), "%T", value)
		assert.Equal(t, user, stored.Subject()(withValue(value)), "%T", value)
		assert.Equal(t, user, keyfunc.Value(userKey{})(withValue(value)), "%T", value)
	}
	for _, value := range []any{nil, (*tenantClaims)(nil), &jwt.Token{Claims: claims}, &jwt.Token{Valid: true}, "text", func() {}} {
		assert.Empty(t, stored.Claim("org_id")(withValue(value)), "%T", value)
	}
	assert.Equal(t, stored.Subject()(withValue(jwt.MapClaims{"sub": "::1"})), stored.Subject()(withValue(jwt.MapClaims{"sub": netip.IPv6Loopback()})))
	claims["iss"] = "two"
	assert.NotEqual(t, tenant, verified.Claim("org_id")(signed(t, claims)))
}

func TestNestedAndDottedClaims(t *testing.T) {
	captureLog(t)
	r, claims := signed(t, jwt.MapClaims{"a.b": "flat", "a": map[string]any{"b": "deep"}}), keyfunc.JWT(theSecret)
	assert.Contains(t, claims.Claim("a.b")(r), "flat")
	assert.Contains(t, claims.Claim("a", "b")(r), "deep")
	assert.Empty(t, claims.Claim("a", "b", "c")(r))
}

func TestTokensThatGiveNoKeyAreReportedOnce(t *testing.T) {
	anonymous, alice := jwt.MapClaims{"user_id": "hidden"}, signed(t, jwt.MapClaims{"sub": "hidden"})
	for name, c := range map[string]struct {
		key   keyfunc.Func
		r     keyfunc.Request
		words []string
	}{
		"no subject":        {keyfunc.JWTSubject(theSecret), signed(t, anonymous), []string{"claim=sub", "Claims.Claim"}},
		"no stored subject": {keyfunc.Value(userKey{}), withValue(&jwt.Token{Valid: true, Claims: anonymous}), []string{"claim=sub"}},
		"no such claim":     {keyfunc.JWT(theSecret).Claim("org"), alice, []string{"claim=org"}},
		"rounded claim":     {keyfunc.Value(userKey{}), withValue(jwt.MapClaims{"sub": 1e18}), []string{"WithJSONNumber"}},
		"rounded value":     {keyfunc.Value(userKey{}), withValue(1e18), []string{"WithJSONNumber"}},
		"type of key":       {keyfunc.JWTSubject(func(*jwt.Token) (any, error) { return "hidden", nil }), alice, []string{"wrong type of key", "[]byte"}},
	} {
		t.Run(name, func(t *testing.T) {
			log := captureLog(t)
			for range 300 {
				require.Empty(t, c.key(c.r))
			}
			oneLine(t, log, c.words...)
			assert.NotContains(t, log.String(), "hidden")
			assert.NotContains(t, log.String(), "eyJ")
		})
	}
}

func TestBadClientsRaiseNoWarningAboutAWorkingVerifier(t *testing.T) {
	log, claims := captureLog(t), keyfunc.JWT(theSecret)
	key := claims.Subject()
	claims.Claim("of a rule that does not apply")
	require.NotEmpty(t, key(signed(t, jwt.MapClaims{"sub": "alice"})))
	otherMethod, err := jwt.New(jwt.SigningMethodRS256).SigningString()
	require.NoError(t, err)
	for range 300 {
		require.Empty(t, key(bearer(otherMethod+".AAAA")))
		require.Empty(t, key(bearer("junk")))
	}
	assert.Empty(t, log.String())
}
