package keyfunc_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/url"

	"github.com/golang-jwt/jwt/v5"

	"github.com/leakybucket/leakybucket/keyfunc"
)

func ExampleClientIP() {
	clientIP, err := keyfunc.ClientIP(keyfunc.IPConfig{TrustedProxies: []string{"10.0.0.0/8"}})
	if err != nil {
		log.Fatal(err)
	}
	r := &http.Request{RemoteAddr: "10.0.0.1:4000", Header: http.Header{"X-Forwarded-For": {"198.51.100.9, 203.0.113.7"}}}
	fmt.Println(clientIP(keyfunc.Request{Request: r}))
	// Output: 203.0.113.7
}

func ExampleFirst() {
	clientIP := keyfunc.IP()
	key := keyfunc.First(keyfunc.Value("user"), clientIP)
	fmt.Println(key(keyfunc.Request{Request: &http.Request{RemoteAddr: "192.0.2.5:4000"}}))
	// Output: 192.0.2.5
}

func ExampleJWT() {
	secret := []byte("a secret from the environment")
	keys := func(*jwt.Token) (any, error) { return secret, nil }

	claims := keyfunc.JWT(keys, jwt.WithAudience("api"))
	user, tenant := claims.Subject(), claims.Claim("org_id")

	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"aud": "api", "sub": 41, "org_id": "acme"}).SignedString(secret)
	if err != nil {
		log.Fatal(err)
	}
	r := keyfunc.Request{Request: &http.Request{Header: http.Header{"Authorization": {"Bearer " + token}}}}
	fmt.Println(user(r), tenant(r))
	// Output: jwt:0:41 claim:["org_id"]:0:acme
}

func ExampleStoredJWT() {
	type claimsKey struct{}
	tenant := keyfunc.StoredJWT(claimsKey{}).Claim("org_id")

	// Authentication has verified the token, and left its claims in the context.
	ctx := context.WithValue(context.Background(), claimsKey{}, jwt.MapClaims{"org_id": "acme"})
	fmt.Println(tenant(keyfunc.Request{Request: new(http.Request).WithContext(ctx)}))
	// Output: claim:["org_id"]:0:acme
}

func ExamplePath() {
	r := &http.Request{URL: &url.URL{Path: "//reports/2030/"}}
	fmt.Println(keyfunc.Path()(keyfunc.Request{Request: r}))
	// Output: path:/reports/2030
}
