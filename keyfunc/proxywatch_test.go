package keyfunc_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/keyfunc"
)

func client(i int) string { return fmt.Sprint("198.51.100.", i%250) }

func TestKnownProxyRangesAreReportedAtOnce(t *testing.T) {
	for _, peer := range []string{"35.191.0.9:1", "130.211.1.1:1", "100.64.3.4:1", "169.254.1.1:1", "[fd00::1]:1", "172.16.0.1:1", "@"} {
		for _, key := range []keyfunc.Func{keyfunc.IP(), clientIP(t, keyfunc.IPConfig{TrustedProxies: private})} {
			log := captureLog(t)
			key(request(peer, xff, "203.0.113.7"))
			key(request(peer, xff, "203.0.113.7"))
			oneLine(t, log, "TrustedProxies")
		}
	}
}

func TestSettingsThatMissTheProxiesAreReportedOnce(t *testing.T) {
	listed := keyfunc.IPConfig{TrustedProxies: private}
	public := func(i int) keyfunc.Request { return request("192.0.2.5:1", xff, client(i)) }
	for name, c := range map[string]struct {
		config  keyfunc.IPConfig
		request func(i int) keyfunc.Request
		fix     string
	}{
		"too many hops":    {keyfunc.IPConfig{Hops: 2}, public, "lower Hops"},
		"the wrong header": {listed, func(i int) keyfunc.Request { return request(proxy, "X-Real-IP", client(i)) }, "IPConfig.Header"},
		"chi's RealIP":     {keyfunc.IPConfig{}, func(i int) keyfunc.Request { return request(client(i), xff, client(i)) }, "RealIP"},
	} {
		t.Run(name, func(t *testing.T) {
			log, key := captureLog(t), clientIP(t, c.config)
			for i := range 3 {
				key(c.request(i))
			}
			oneLine(t, log, c.fix)
			assert.NotRegexp(t, `198\.51|192\.0`, log.String())
		})
	}
}

func TestAForgerIsNoProxy(t *testing.T) {
	log, direct, behind := captureLog(t), keyfunc.IP(), clientIP(t, keyfunc.IPConfig{TrustedProxies: private})
	for i := range 30_000 {
		if i%50 == 0 { // The forger sends 50 requests for each honest one.
			honest := fmt.Sprintf("2001:db8:%x::1", i)
			direct(request("[" + honest + "]:1"))
			behind(request(proxy, xff, honest))
			behind(request(proxy)) // a health check
		}
		direct(request("192.0.2.5:1", xff, client(i)))
		behind(request(proxy, xff, client(i)+", 192.0.2.5"))
	}
	assert.Empty(t, log.String())
}
