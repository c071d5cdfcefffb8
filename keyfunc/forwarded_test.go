package keyfunc_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/keyfunc"
)

// An address's text becomes its key without being printed again, which holds only
// while netip accepts no other spelling of IPv4.
func FuzzEachIPv4AddressHasOneKey(f *testing.F) {
	for _, seed := range []string{"0.0.0.0", "255.255.255.255:1", "1.2.3.256", "1.02.3.4", "::ffff:1.2.3.4", "::ffff:1.2.3.4%a", "[1.2.3.4]"} {
		f.Add(seed)
	}
	key := clientIP(f, keyfunc.IPConfig{Hops: 1})
	f.Fuzz(func(t *testing.T, entry string) {
		got := key(request(proxy, xff, entry))
		if prefix, err := netip.ParsePrefix(got); err == nil {
			require.True(t, prefix.Addr().Is6())
		} else {
			require.Equal(t, netip.MustParseAddr(got).Unmap().String(), got)
		}
	})
}
