package main

import (
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/leakybucket/leakybucket/keyfunc"
)

// keysSection times the keys that production runs, each beside a yardstick.
func keysSection() {
	tableHeader("Work", "Cores", "Ours, ns", "Allocs", "Beside", "Its ns", "Its time over ours")
	proxyRows()
	secret, private := []byte(rand.Text()), must(rsa.GenerateKey(rand.Reader, 2048))
	tokenRows(jwt.SigningMethodHS256, secret, secret)
	tokenRows(jwt.SigningMethodRS256, private, &private.PublicKey)
}

func besideRow(name string, cores int, keys func() []string, ours, other contender) {
	if !strings.Contains(name, *only) {
		return
	}
	if r, _ := measure(work{name: name, keys: keys()}, cores, func() []contender { return []contender{ours, other} }); len(r) == 2 {
		fmt.Printf("| %s | %d | %.0f | %.1f | %s | %.1f | %.2f |\n", name, cores, r[0].ns, r[0].allocs, other.name, r[1].ns, r[1].ns/r[0].ns)
	}
}

// fromHeader gives key each text in a header, on a request from a proxy.
func fromHeader(name, header string, key keyfunc.Func) contender {
	return contender{name, func() step {
		value := []string{""}
		r := &http.Request{RemoteAddr: "10.0.0.1:50000", Header: http.Header{
			header: value, "Accept": {"*/*"}, "Accept-Encoding": {"gzip"}, "User-Agent": {"bench"}, "X-Forwarded-Proto": {"https"},
		}}
		return func(text string) bool {
			value[0] = text
			return key(keyfunc.Request{Request: r}) != ""
		}
	}}
}

func proxyRows() {
	base := time.Now()
	clock := shared("one clock read", func(string) bool { return time.Since(base) >= 0 })
	for _, c := range [][2]string{{"one proxy", "198.51.%d.%d"}, {"two proxies", "198.51.%d.%d, 10.0.0.2"}} {
		key := must(keyfunc.ClientIP(keyfunc.IPConfig{TrustedProxies: []string{"10.0.0.0/8"}}))
		lines := func() (all []string) {
			for i := range 1_000 {
				all = append(all, fmt.Sprintf(c[1], i>>8, i&255))
			}
			return all
		}
		besideRow("ClientIP, "+c[0], 1, lines, fromHeader("", "X-Forwarded-For", key), clock)
	}
}

func tokenRows(method jwt.SigningMethod, signingKey, verifyingKey any) {
	const inUse = 10_000
	tokens := sync.OnceValue(func() []string {
		all := make([]string, inUse)
		for i := range all {
			claims := jwt.MapClaims{"iss": "https://example.com", "sub": strconv.Itoa(i), "exp": time.Now().Add(time.Hour).Unix()}
			all[i] = "Bearer " + must(jwt.NewWithClaims(method, claims).SignedString(signingKey))
		}
		return all
	})
	keys, parser := jwt.Keyfunc(func(*jwt.Token) (any, error) { return verifyingKey, nil }), jwt.NewParser()
	plain := func(r keyfunc.Request) string {
		token := must(parser.Parse(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), keys))
		issuer := must(token.Claims.GetIssuer())
		return "jwt:" + strconv.Itoa(len(issuer)) + ":" + issuer + must(token.Claims.GetSubject())
	}
	name := "JWTSubject, " + method.Alg()
	for _, cores := range []int{1, 2} {
		besideRow(name+", 10,000 tokens in use", cores, tokens,
			fromHeader("", "Authorization", keyfunc.JWTSubject(keys)), fromHeader("golang-jwt", "Authorization", plain))
	}
	// The tokens go by in order, and each pass gets a new key function. So every
	// token is looked for, verified and remembered, and none is found.
	once := func(name string, build func() keyfunc.Func) contender {
		var next step
		i := 0
		return shared(name, func(string) bool {
			if i%inUse == 0 {
				next = fromHeader("", "Authorization", build()).worker()
			}
			i++
			return next(tokens()[(i-1)%inUse])
		})
	}
	besideRow(name+", each token seen once", 1, tokens,
		once("", func() keyfunc.Func { return keyfunc.JWTSubject(keys) }), once("golang-jwt", func() keyfunc.Func { return plain }))
}
