package keyfunc

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// maxHops bounds the entries read from a forwarding header.
const maxHops = 32

// IPConfig says which proxies stand in front of the server.
type IPConfig struct {
	// TrustedProxies lists addresses and CIDR ranges, and "unix" for peers on a
	// Unix socket. The client is the nearest address that is not in the list.
	TrustedProxies []string
	// Hops picks the client by position instead: 1 is the header's last entry.
	// Without TrustedProxies every peer is believed, so the server must be
	// reachable only through the proxy.
	Hops int
	// Header is X-Forwarded-For if empty. It may also be Forwarded (RFC 7239), or
	// a header that holds one address, such as CF-Connecting-IP or
	// CloudFront-Viewer-Address.
	Header string
	// IPv6Bits is the prefix length by which IPv6 clients are grouped; 0 means 64.
	IPv6Bits int
}

// ClientIP keys by the client's address as trusted proxies report it. It reads
// the header from the right and never past a malformed entry; a request whose
// client it cannot find is charged to the last proxy that it could trust.
//
// If a request shows that c is wrong, as when it misses a proxy, it logs one warning.
func ClientIP(c IPConfig) (Func, error) {
	p, err := newProxies(c)
	if err != nil {
		return nil, err
	}
	return p.key, nil
}

// proxies finds the client behind those that it trusts, which may be none.
type proxies struct {
	ranges       []netip.Prefix
	unix, listed bool
	hops         int
	header       string
	ipv6Bits     int
	watch        proxyWatch
}

func newProxies(c IPConfig) (*proxies, error) {
	header, err := headerName(cmp.Or(c.Header, forwardedFor))
	p := &proxies{listed: len(c.TrustedProxies) > 0, hops: c.Hops, header: header, ipv6Bits: cmp.Or(c.IPv6Bits, 64)}
	errs := []error{err}
	for _, text := range c.TrustedProxies {
		errs = append(errs, p.trust(strings.TrimSpace(text)))
	}
	if c.Hops < 0 || c.Hops > maxHops {
		errs = append(errs, fmt.Errorf("keyfunc: Hops is %d; it must be from 0 to %d", c.Hops, maxHops))
	}
	if c.IPv6Bits < 0 || c.IPv6Bits > 128 {
		errs = append(errs, fmt.Errorf("keyfunc: IPv6Bits is %d; it must be from 0 to 128", c.IPv6Bits))
	}
	if c.Header != "" && !p.listed && c.Hops == 0 {
		errs = append(errs, fmt.Errorf("keyfunc: Header is %q, but no proxy is trusted to send it; set TrustedProxies or Hops", c.Header))
	}
	if header != forwardedFor && header != forwarded && (p.listed || p.hops > 0) {
		p.hops = 1
	}
	return p, errors.Join(errs...)
}

func (p *proxies) trust(text string) error {
	if strings.EqualFold(text, noAddress) {
		p.unix = true
		return nil
	}
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if err != nil {
		return fmt.Errorf(`keyfunc: TrustedProxies has %q; each entry must be one address, one CIDR range or "unix"`, text)
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	if prefix.Bits() == 0 {
		return fmt.Errorf("keyfunc: TrustedProxies has %q, which lets every client choose its address; list the proxies or use Hops", text)
	}
	p.ranges = append(p.ranges, prefix)
	return nil
}

func (p *proxies) trusts(addr netip.Addr) bool {
	if !addr.IsValid() {
		return p.unix
	}
	return within(p.ranges, addr)
}

func within(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}

// key is the Func behind both IP and ClientIP.
func (p *proxies) key(r Request) string {
	if r.RemoteAddr == "" && r.described() {
		return ""
	}
	if p.watch.due() && !r.described() {
		p.inspect(r)
	}
	if !p.listed && p.hops == 0 {
		return peerKey(r.RemoteAddr, p.ipv6Bits)
	}
	var t trail
	p.follow(r, &t)
	return addrKey(t.client, t.ipv4, p.ipv6Bits)
}

// trail is where the search for a client ended.
type trail struct {
	client netip.Addr
	ipv4   string // as from parseAddr
	hops   int    // the entries that were believed
	lost   bool   // the header gave out, so client is the last proxy that could be trusted
	unread string // the entry at which it did
	rest   chain  // what lies to the left
}

// follow walks from the peer towards the client, for as long as it can trust the way.
func (p *proxies) follow(r Request, t *trail) {
	t.client, t.ipv4 = parseAddr(r.RemoteAddr)
	if (p.listed || p.hops == 0) && !p.trusts(t.client) {
		return
	}
	for t.rest.lines, t.rest.header = r.Header[p.header], p.header; t.hops < maxHops; {
		text := t.rest.previous()
		next, ipv4 := parseAddr(text)
		if !next.IsValid() {
			t.lost, t.unread = true, text
			return
		}
		t.client, t.ipv4 = next, ipv4
		if t.hops++; t.hops == p.hops || p.hops == 0 && !p.trusts(next) {
			return
		}
	}
}
