package conn

import (
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Much rests on telling the server's own types from wrappers, whichever Go built them.
func TestServersOwnTypesAreRecognised(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, http2, r.ProtoMajor == 2)
				assert.Implements(t, (*deadlines)(nil), w)
				assert.True(t, fromNetHTTP(reflect.TypeOf(w)))
				assert.True(t, unwrapped(r))
				assert.False(t, alreadyRead(r))
				assert.False(t, unwrapped(&http.Request{ProtoMajor: r.ProtoMajor, Body: io.NopCloser(r.Body)}))
				assert.Equal(t, http2, unwrapped(&http.Request{ProtoMajor: r.ProtoMajor, Body: http.MaxBytesReader(w, r.Body, 9)}))
				_, _ = io.Copy(io.Discard, r.Body)
				if !http2 {
					assert.True(t, alreadyRead(r))
					closeAfterReply(w)
					w.Header().Del("Connection")
				}
			}))
			server.EnableHTTP2 = http2
			r, err := http.NewRequestWithContext(t.Context(), "POST", "https://example.com", strings.NewReader("body"))
			require.NoError(t, err)
			resp, err := server.Client().Do(r)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			assert.Equal(t, !http2, resp.Close)
		})
	}
}
