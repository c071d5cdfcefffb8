package keyfunc

import (
	"net/netip"
	"strings"
)

// noAddress is the key of peers that have no IP address, as on a Unix socket.
const noAddress = "unix"

// IP keys by the connection's peer, with IPv6 grouped by /64. It believes no
// forwarding header; behind a proxy, use [ClientIP]. If a peer looks like a
// proxy, it logs one warning.
func IP() Func { return (&proxies{header: forwardedFor, ipv6Bits: 64}).key }

func peerKey(remoteAddr string, ipv6Bits int) string {
	// net/http writes an IPv4 peer in its one canonical form.
	if s := remoteAddr; startsAsIPv4(s) {
		// The port is shorter than the host, so the search starts from the end.
		if colon := strings.LastIndexByte(s, ':'); colon < 0 {
			return s
		} else if colon >= len("0.0.0.0") {
			return s[:colon]
		}
	}
	addr, ipv4 := parseAddr(remoteAddr)
	return addrKey(addr, ipv4, ipv6Bits)
}

func startsAsIPv4(s string) bool {
	return len(s) >= len("0.0.0.0") && s[0] != '[' && (s[1] == '.' || s[2] == '.' || s[3] == '.')
}

// parseAddr reads an address with or without brackets and a port. addr is invalid if
// there is none. ipv4 is its text if that was IPv4, whose only valid form is also its key.
func parseAddr(s string) (addr netip.Addr, ipv4 string) {
	host := s
	if mapped, ok := strings.CutPrefix(s, "::ffff:"); ok && !strings.Contains(mapped, ":") {
		host = mapped
	} else if colon := strings.IndexByte(s, ':'); colon >= 0 {
		host = s[:colon]
	}
	if startsAsIPv4(host) {
		if addr, err := netip.ParseAddr(host); err == nil {
			return addr, host
		}
	}
	if !strings.Contains(s, ":") && !strings.HasPrefix(s, "[") { // netip would allocate an error.
		return netip.Addr{}, ""
	}
	if host, ok := strings.CutPrefix(s, "["); ok {
		if s, host, ok = strings.Cut(host, "]"); !ok || host != "" && host[0] != ':' {
			return netip.Addr{}, ""
		}
	}
	addr, err := netip.ParseAddr(s)
	if err != nil { // Some proxies write an IPv6 address and its port without brackets.
		addr, _ = netip.ParseAddr(withoutPort(s))
	}
	return addr.Unmap().WithZone(""), ""
}

func isAddr(s string) bool {
	addr, _ := parseAddr(s)
	return addr.IsValid()
}

// withoutPort removes a last colon and the digits after it.
func withoutPort(s string) string {
	rest := strings.TrimRight(s, "0123456789")
	if host, ok := strings.CutSuffix(rest, ":"); ok && rest != s && (!strings.HasSuffix(host, ":") || strings.HasSuffix(host, "::")) {
		return host
	}
	return s
}

// Ranges in which one /64 spans many unrelated IPv4 clients, or one such client
// has many /64s.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")
	sixToFour  = netip.MustParsePrefix("2002::/16")
	teredo     = netip.MustParsePrefix("2001::/32")
	reserved   = netip.MustParsePrefix("::/64")
)

// addrKey returns the key for the results of parseAddr.
func addrKey(addr netip.Addr, ipv4 string, ipv6Bits int) string {
	if ipv4 != "" {
		return ipv4
	}
	b := addr.As16()
	switch {
	case !addr.IsValid():
		return noAddress
	case addr.Is4(), localNAT64.Contains(addr), reserved.Contains(addr):
	case nat64.Contains(addr):
		addr = netip.AddrFrom4([4]byte(b[12:]))
	case sixToFour.Contains(addr):
		addr = netip.AddrFrom4([4]byte(b[2:]))
	case teredo.Contains(addr):
		addr = netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]})
	default:
		return string(netip.PrefixFrom(addr, ipv6Bits).Masked().AppendTo(make([]byte, 0, 48)))
	}
	return addr.String()
}
