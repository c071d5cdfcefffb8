package nethttp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/internal/testenv/traffic"
	"github.com/leakybucket/leakybucket/nethttp"
)

type noNetwork struct{ response http.Response }

func (n *noNetwork) RoundTrip(*http.Request) (*http.Response, error) { return &n.response, nil }

// BenchmarkTransport times calls to 1,000 hosts, less the network.
func BenchmarkTransport(b *testing.B) {
	transport, err := nethttp.NewTransport(nethttp.TransportConfig{Limit: bucket.PerSecond(1).Burst(300_000_000), Base: &noNetwork{}})
	require.NoError(b, err)
	traffic.Run(b, traffic.Addresses(1_000, ""), true, func() traffic.Step {
		r := httptest.NewRequestWithContext(b.Context(), "GET", "http://example.com/", nil)
		return func(host string) bool {
			r.URL.Host = host
			_, err := transport.RoundTrip(r) //nolint:bodyclose // It has none.
			return err == nil
		}
	})
}
