package keyfunc

import (
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
)

// inspected is how many requests are looked at. That costs more than a decision does,
// and this many outlast hours of health checks.
const inspected = 1 << 16

var (
	forwardingHeaders = []string{
		forwardedFor, forwarded, "X-Real-Ip", "Cf-Connecting-Ip", "True-Client-Ip", "Fly-Client-Ip", cloudFront,
	}
	// No client on the internet connects from these, or from a private range.
	proxyRanges = []netip.Prefix{
		netip.MustParsePrefix("100.64.0.0/10"), // shared: clusters and overlay networks
		netip.MustParsePrefix("35.191.0.0/16"), // Google's load balancers
		netip.MustParsePrefix("130.211.0.0/22"),
		netip.MustParsePrefix("2600:2d00:1:1::/64"),
	}
)

// proxyWatch notices a request that did not come the way that an IPConfig says. It
// only ever logs: nothing that it sees changes a key.
type proxyWatch struct {
	warning
	seen atomic.Int32
}

func (w *proxyWatch) due() bool { return w.seen.Load() < inspected }

func (p *proxies) inspect(r Request) {
	w := &p.watch
	w.seen.Add(1)
	var t trail
	p.follow(r, &t)
	switch header := p.headerNamingAnother(r); {
	case header == "":
	case lacksPort(r.RemoteAddr):
		w.log("RemoteAddr has no port, so earlier middleware, such as chi's RealIP, seems to have replaced it from a header, "+
			"and a client can choose its key; put the limiter first, and key by keyfunc.ClientIP", "header", header)
	case t.lost && t.hops > 0 && p.hops > 0:
		w.log("a request came through fewer proxies than IPConfig.Hops, so a client on that path can choose its key; "+
			"lower Hops, or close that path", "header", p.header, "hops", p.hops, "entries", t.hops)
	case t.lost && t.hops == 0 && header != p.header:
		w.log("a trusted proxy named its client in another header, so its clients share one bucket; "+
			"set IPConfig.Header to the one that it writes", "header", header)
	case !t.lost && t.hops == 0 && onlyProxiesUse(t.client):
		w.log("a peer that seems to be a proxy is not trusted, so its clients share one bucket; "+
			"key by keyfunc.ClientIP, with the proxy in IPConfig.TrustedProxies", "header", header)
	}
}

// headerNamingAnother returns a header in which the request claims to be for somebody else, or "".
func (p *proxies) headerNamingAnother(r Request) string {
	names := func(header string) bool { return (&chain{lines: r.Header[header], header: header}).previous() != "" }
	if names(p.header) {
		return p.header
	} else if i := slices.IndexFunc(forwardingHeaders, names); i >= 0 {
		return forwardingHeaders[i]
	}
	return ""
}

func onlyProxiesUse(addr netip.Addr) bool {
	return !addr.IsGlobalUnicast() || addr.IsPrivate() || within(proxyRanges, addr)
}

// lacksPort reports whether remoteAddr is a bare IP address, which no server writes.
func lacksPort(remoteAddr string) bool {
	return isAddr(remoteAddr) && strings.Count(remoteAddr, ":") != 1 && remoteAddr[0] != '['
}
