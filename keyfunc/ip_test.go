package keyfunc_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/keyfunc"
)

// request takes header names and values in turn.
func request(peer string, header ...string) keyfunc.Request {
	r := &http.Request{RemoteAddr: peer, Header: http.Header{}}
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return keyfunc.Request{Request: r}
}

func clientIP(t require.TestingT, c keyfunc.IPConfig) keyfunc.Func {
	f, err := keyfunc.ClientIP(c)
	require.NoError(t, err)
	return f
}

func captureLog(t *testing.T) *bytes.Buffer {
	t.Helper()
	var buf bytes.Buffer
	old := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(&buf, nil)))
	t.Cleanup(func() { slog.SetDefault(old) })
	return &buf
}

const xff, proxy = "X-Forwarded-For", "10.0.0.1:4000"

var private = []string{"10.0.0.0/8"}

func TestIP(t *testing.T) {
	captureLog(t)
	for peer, want := range map[string]string{
		"192.0.2.5:1":                  "192.0.2.5",
		"192.0.2.5":                    "192.0.2.5",
		"[::ffff:192.0.2.1]:1":         "192.0.2.1",
		"[64:ff9b::c000:201]:1":        "192.0.2.1",
		"[2002:c000:201:7::1]:1":       "192.0.2.1",
		"[2001:0:1:2:3:4:3fff:fdfe]:1": "192.0.2.1",
		"[64:ff9b:1::c000:201]:1":      "64:ff9b:1::c000:201",
		"[::192.0.2.1]:1":              "::c000:201",
		"[2001:db8:0:1::1]:1":          "2001:db8:0:1::/64",
		"2001:DB8:0:1::2":              "2001:db8:0:1::/64",
		"[2001:db8:0:2::1]:1":          "2001:db8:0:2::/64",
		"[fe80::1%eth0]:1":             "fe80::/64",
		"@":                            "unix",
		"::ffff:192.0.2.1:_port":       "unix",
		"::ffff:::1.2.3.4":             "unix",
		"":                             "unix",
	} {
		assert.Equal(t, want, keyfunc.IP()(request(peer, xff, "203.0.113.7", "X-Real-IP", "203.0.113.8")), peer)
	}
	by56 := clientIP(t, keyfunc.IPConfig{IPv6Bits: 56})
	assert.Equal(t, by56(request("[2001:db8:0:1::1]:1")), by56(request("[2001:db8:0:2::1]:1")))
}

func TestUndeclaredProxyIsReportedOnce(t *testing.T) {
	log, key := captureLog(t), keyfunc.IP()
	for range 1000 {
		key(request("192.0.2.5:1", xff, "203.0.113.7"))
		key(request(proxy))
	}
	assert.Empty(t, log.String())
	for range 3 {
		key(request(proxy, xff, "203.0.113.7"))
	}
	assert.Equal(t, 1, strings.Count(log.String(), "TrustedProxies"))
	assert.NotContains(t, log.String(), "203.0.113.7")
}

func TestForwardedFor(t *testing.T) {
	key := clientIP(t, keyfunc.IPConfig{TrustedProxies: private})
	for value, want := range map[string]string{
		"203.0.113.7:50001":                           "203.0.113.7",
		"203.0.113.7:50002":                           "203.0.113.7",
		"[2001:db8::1]:443":                           "2001:db8::/64",
		"[2001:db8::1]":                               "2001:db8::/64",
		"198.51.100.9, 203.0.113.7":                   "203.0.113.7",
		"198.51.100.9,\t::ffff:203.0.113.7 ,10.1.1.1": "203.0.113.7",
		"203.0.113.7, , ":                             "203.0.113.7",
		`"junk, 203.0.113.7`:                          "203.0.113.7",
		"198.51.100.9, junk":                          "10.0.0.1",
		"198.51.100.9, [::1]x":                        "10.0.0.1",
		"198.51.100.9, junk, 10.2.2.2":                "10.2.2.2",
		"10.3.3.3, 10.2.2.2":                          "10.3.3.3",
		"":                                            "10.0.0.1",
	} {
		assert.Equal(t, want, key(request(proxy, xff, value)), value)
	}
	assert.Equal(t, "203.0.113.7", key(request(proxy, xff, "198.51.100.9", xff, "203.0.113.7", xff, "10.2.2.2")))
	assert.Equal(t, "192.0.2.5", key(request("192.0.2.5:1", xff, "203.0.113.7")))
	assert.Equal(t, "10.0.0.1", key(request(proxy, "Forwarded", "for=203.0.113.7")))
	assert.Equal(t, "unix", key(request("@", xff, "203.0.113.7")))
}

func TestRFC7239(t *testing.T) {
	key := clientIP(t, keyfunc.IPConfig{TrustedProxies: private, Header: " forwarded\r\n"})
	for value, want := range map[string]string{
		`for=203.0.113.7`: "203.0.113.7",
		`for=198.51.100.9, proto=https; For="203.0.113.7:_port";by=10.0.0.1`: "203.0.113.7",
		`for="[2001:db8::5]:443", for=10.2.2.2`:                              "2001:db8::/64",
		`for="198.51.100.9, for=203.0.113.7`:                                 "203.0.113.7",
		`for=203.0.113.7;host="a\",for=198.51.100.9;b"`:                      "203.0.113.7",
		`for=203.0.113.7;host=a;for=198.51.100.9`:                            "10.0.0.1",
		`for=198.51.100.9, for=unknown`:                                      "10.0.0.1",
		`for=198.51.100.9, proto=https`:                                      "10.0.0.1",
	} {
		assert.Equal(t, want, key(request(proxy, "Forwarded", value)), value)
	}
}

func TestWaysOfTrusting(t *testing.T) {
	const chain = "198.51.100.9, 203.0.113.7, 192.0.2.77"
	for _, c := range []struct {
		config     keyfunc.IPConfig
		peer, want string
	}{
		{keyfunc.IPConfig{Hops: 1}, "192.0.2.5:1", "192.0.2.77"},
		{keyfunc.IPConfig{Hops: 2}, "192.0.2.5:1", "203.0.113.7"},
		{keyfunc.IPConfig{Hops: 2, TrustedProxies: private}, "192.0.2.5:1", "192.0.2.5"},
		{keyfunc.IPConfig{TrustedProxies: []string{" Unix "}}, "@", "192.0.2.77"},
		{keyfunc.IPConfig{TrustedProxies: []string{"10.0.0.1\n", "::ffff:192.0.2.0/120"}}, "[::ffff:10.0.0.1]:1", "203.0.113.7"},
		{keyfunc.IPConfig{TrustedProxies: private, Header: "CF-Connecting-IP"}, proxy, "203.0.113.99"},
		{keyfunc.IPConfig{TrustedProxies: private, Header: "CF-Connecting-IP"}, "192.0.2.5:1", "192.0.2.5"},
	} {
		assert.Equal(t, c.want, clientIP(t, c.config)(request(c.peer, xff, chain, "CF-Connecting-IP", "203.0.113.99")), "%+v", c)
	}
}

// Were the header read to its far end, these would give the address on the left.
func TestHugeHeadersAreReadOnlySoFar(t *testing.T) {
	key := clientIP(t, keyfunc.IPConfig{TrustedProxies: private})
	for filler, want := range map[string]string{",10.2.2.2": "10.2.2.2", ",": "10.0.0.1", " ": "10.0.0.1"} {
		r := request(proxy, xff, "198.51.100.9"+strings.Repeat(filler, 1<<20/len(filler)))
		assert.Equal(t, want, key(r))
		assert.LessOrEqual(t, testing.AllocsPerRun(5, func() { key(r) }), 2.0)
	}
}

func TestBadIPConfig(t *testing.T) {
	_, err := keyfunc.ClientIP(keyfunc.IPConfig{TrustedProxies: []string{"10.0.0/8", "0.0.0.0/0"}, Hops: -1, IPv6Bits: 129, Header: "a b"})
	for _, want := range []string{`"10.0.0/8"`, `"0.0.0.0/0"`, "Hops is -1", "IPv6Bits is 129", `Header is "a b"`} {
		require.ErrorContains(t, err, want)
	}
	_, err = keyfunc.ClientIP(keyfunc.IPConfig{Header: "X-Real-IP"})
	require.ErrorContains(t, err, "no proxy is trusted")
}

// Whatever a client sends, the entry that the proxy appends decides.
func FuzzForwardingHeaders(f *testing.F) {
	for _, seed := range []string{"", "198.51.100.9", `for="[::1]:1";by=_x`, `"`, `\"`, "[::1%zone]:80,,", "1.2.3.4:5:6"} {
		f.Add(seed)
	}
	appended := map[string]string{xff: ", 203.0.113.7", "Forwarded": `, for="203.0.113.7:1";proto=https`}
	f.Fuzz(func(t *testing.T, sent string) {
		for header, entry := range appended {
			key := clientIP(t, keyfunc.IPConfig{TrustedProxies: private, Header: header})
			require.Equal(t, "203.0.113.7", key(request(proxy, header, sent+entry)))
			_, err := netip.ParseAddr(strings.TrimSuffix(key(request(proxy, header, sent)), "/64"))
			require.NoError(t, err, "a key is always an address")
		}
	})
}

func TestPortsWithoutBrackets(t *testing.T) {
	const header = "CloudFront-Viewer-Address"
	whole := clientIP(t, keyfunc.IPConfig{Hops: 1, Header: header, IPv6Bits: 128})
	for value, want := range map[string]string{
		"203.0.113.7:46532":          "203.0.113.7",
		"2001:db8:1:2:a:b:c:d:46532": "2001:db8:1:2:a:b:c:d/128",
		"2001:db8::a:b:c:d:443":      "2001:db8::a:b:c:d/128",
		"2001:db8::1:8080":           "2001:db8::1/128",
		"2001:db8:::443":             "2001:db8::/128",
		"[2001:db8::1]:443":          "2001:db8::1/128",
		"2001:db8::1":                "2001:db8::1/128",
		"2001:db8:1:2:3:4:5:6":       "2001:db8:1:2:3:4:5:6/128",
	} {
		assert.Equal(t, want, whole(request(proxy, header, value)), value)
	}
	for _, header := range []string{header, xff} {
		key := clientIP(t, keyfunc.IPConfig{TrustedProxies: private, Header: header})
		assert.Equal(t, "2001:db8:1:2::/64", key(request(proxy, header, "2001:db8:1:2:a:b:c:d:46532")))
	}
}

func TestIPv4ClientsCostNoAllocation(t *testing.T) {
	for _, c := range [][3]string{
		{proxy, xff, "198.51.100.9, 203.0.113.7, 10.0.0.2"},
		{proxy, xff, "203.0.113.7:50001"},
		{proxy, xff, "::ffff:203.0.113.7"},
		{proxy, "Forwarded", `for="203.0.113.7:1";proto=https`},
		{proxy, "CloudFront-Viewer-Address", "203.0.113.7:1"},
		{"[::1]:1", xff, "203.0.113.7"},
		{"@", xff, "203.0.113.7"},
	} {
		key := clientIP(t, keyfunc.IPConfig{TrustedProxies: []string{"10.0.0.0/8", "::1", "unix"}, Header: c[1]})
		r := request(c[0], c[1], c[2])
		assert.Equal(t, "203.0.113.7", key(r), c)
		assert.Zero(t, testing.AllocsPerRun(100, func() { key(r) }), c)
	}
}
