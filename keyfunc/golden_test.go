package keyfunc_test

import (
	"context"
	"encoding/json"
	"net/netip"
	"net/url"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/keyfunc"
)

type namedKey string

// Redis holds a digest of each key, so a change to any of these texts loses
// users' buckets when they upgrade.
func TestKeysKeepTheirText(t *testing.T) {
	captureLog(t)
	routed := request("192.0.2.5:1", "X-Api-Key", "a b")
	routed.Pattern, routed.Host = "GET /users/{id}", "Tenant.example:8080"
	routed.SetPathValue("id", "7")
	value := func(key, value any) string {
		r := request("")
		r.Request = r.WithContext(context.WithValue(t.Context(), key, value))
		return keyfunc.Value(key)(r)
	}
	credential := func(text string) string { return keyfunc.Header("Authorization")(request("", "Authorization", text)) }
	behind := func(header, text string) string {
		return clientIP(t, keyfunc.IPConfig{TrustedProxies: private, Header: header})(request(proxy, header, text))
	}
	token := func(claims jwt.MapClaims) string {
		return subject("Bearer " + sign(t, jwt.SigningMethodHS256, secret, claims))
	}
	for _, c := range [][2]string{
		{keyfunc.Global()(routed), `global`},
		{keyfunc.IP()(routed), `192.0.2.5`},
		{keyfunc.IP()(request("[2001:db8:0:1::1]:1")), `2001:db8:0:1::/64`},
		{keyfunc.IP()(request("@")), `unix`},
		{clientIP(t, keyfunc.IPConfig{IPv6Bits: 48})(request("[2001:db8:7:1::1]:1")), `2001:db8:7::/48`},
		{behind(xff, "203.0.113.7, 10.0.0.2"), `203.0.113.7`},
		{behind("Forwarded", `for="[2001:db8::5]:443"`), `2001:db8::/64`},
		{behind("CloudFront-Viewer-Address", "203.0.113.7:443"), `203.0.113.7`},
		{keyfunc.Route()(routed), `route:GET /users/{id}`},
		{keyfunc.Route()(request("")), `route:`},
		{keyfunc.Param("id")(routed), `param:"id"7`},
		{keyfunc.Header("x-api-key")(routed), `header:X-Api-Key:a b`},
		{keyfunc.Header("Host")(routed), `header:Host:tenant.example:8080`},
		{credential("Bearer aBc"), `header:Authorization:Bearer aBc`},
		{credential("Basic aBc="), `header:Authorization:Basic aBc=`},
		{credential("Token aBc"), `header:Authorization:Token aBc`},
		{credential("ApiKey aBc"), `header:Authorization:ApiKey aBc`},
		{credential("DPoP aBc"), `header:Authorization:DPoP aBc`},
		{credential(`Digest a="b",  c=d`), `header:Authorization:Digest a="b",  c=d`},
		{credential("aBc"), `header:Authorization:aBc`},
		{value("user", "alice"), `value:string:"user"alice`},
		{value(namedKey("user"), -42), `value:keyfunc_test.namedKey:"user"-42`},
		{value(userKey{}, uint64(1<<63)), `value:keyfunc_test.userKey:""9223372036854775808`},
		{value(&userKey{}, 42.5), `value:*keyfunc_test.userKey:""42.5`},
		{value(3, json.Number("42.0")), `value:int:"3"42.0`},
		{value("user", []byte("alice")), `value:string:"user"alice`},
		{value("user", netip.IPv6Loopback()), `value:string:"user"::1`},
		{value("user", &jwt.RegisteredClaims{Issuer: "one", Subject: "alice"}), `jwt:3:onealice`},
		{value("user", &jwt.Token{Valid: true, Claims: jwt.MapClaims{"sub": "alice"}}), `jwt:0:alice`},
		{token(jwt.MapClaims{"iss": "one", "sub": "alice"}), `jwt:3:onealice`},
		{token(jwt.MapClaims{"sub": "42.0"}), `jwt:0:42.0`},
		{keyfunc.First(keyfunc.Param("id"), keyfunc.IP())(routed), `#0:param:"id"7`},
		{keyfunc.First(keyfunc.Param("none"), keyfunc.IP())(routed), `192.0.2.5`},
		{keyfunc.First(fixed(""), fixed("#a"))(routed), `#1:#a`},
		{keyfunc.Join(keyfunc.Global(), keyfunc.IP())(routed), `join:6:global:9:192.0.2.5`},
	} {
		assert.Equal(t, c[1], c[0])
	}
}

func TestClaimsAndPathsKeepTheirText(t *testing.T) {
	r := withValue(jwt.MapClaims{"iss": "one", "sub": 42.0, "org": map[string]any{"id": "a", "teams": []any{1.0, "b"}}})
	r.URL = &url.URL{Path: "/a/b"}
	claims := keyfunc.StoredJWT(userKey{})
	assert.Equal(t, `jwt:3:one42`, claims.Subject()(r))
	assert.Equal(t, `claim:["org" "id"]:3:onea`, claims.Claim("org", "id")(r))
	assert.Equal(t, `claim:["org"]:3j:one{"id":"a","teams":[1,"b"]}`, claims.Claim("org")(r))
	assert.Equal(t, `path:/a/b`, keyfunc.Path()(r))
}
