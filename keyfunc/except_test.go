package keyfunc_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/keyfunc"
)

func TestExceptAddresses(t *testing.T) {
	direct, behind := keyfunc.IPConfig{}, keyfunc.IPConfig{TrustedProxies: []string{"10.0.0.0/24"}}
	for _, c := range []struct {
		config          keyfunc.IPConfig
		peer, forwarded string
		exempt          bool
	}{
		{direct, "10.1.2.3:1", "", true},
		{direct, "[::ffff:10.1.2.3]:1", "", true},
		{direct, "[2001:db8::1]:1", "", true},
		{direct, "[2001:db8::2]:1", "", false},
		{direct, "[2002:a01:203::1]:1", "", false},
		{direct, "203.0.113.9:1", "10.1.2.3", false},
		{direct, "10.0.0.1:1", "203.0.113.9", false},
		{direct, "@", "", false},
		{behind, "10.0.0.1:1", "", true},
		{behind, "10.0.0.1:1", "10.1.2.3", true},
		{behind, "10.0.0.1:1", "10.0.0.7", true},
		{behind, "10.0.0.1:1", "10.1.2.3, 203.0.113.9", false},
		{behind, "10.0.0.1:1", "203.0.113.9, 10.1.2.3", false},
		{behind, "10.0.0.1:1", "unknown", false},
		{behind, "10.0.0.1:1", "unknown, 10.0.0.2", false},
		{keyfunc.IPConfig{Hops: 2}, "10.0.0.1:1", "10.1.2.3", false},
	} {
		applies, err := keyfunc.ExceptAddresses(c.config, " 10.0.0.0/8\n", "2001:DB8::1")
		require.NoError(t, err)
		r := &http.Request{RemoteAddr: c.peer, Header: http.Header{}}
		if c.forwarded != "" {
			r.Header.Set("X-Forwarded-For", c.forwarded)
		}
		assert.Equal(t, !c.exempt, applies(keyfunc.Request{Request: r}), "%+v", c)
	}
	_, err := keyfunc.ExceptAddresses(direct, "10.0.0.0/33", "0.0.0.0/0")
	require.ErrorContains(t, err, `"10.0.0.0/33"`)
	require.ErrorContains(t, err, `"0.0.0.0/0"`)
}
