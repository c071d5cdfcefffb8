package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	hello = `{"messages": [{"role": "user", "content": "Hello"}]}`
	word  = `data: {"choices":[{"delta":{"content":"data: {\"usage\":{\"total_tokens\":1}}"}}],"usage":null}` + "\n\n"
	usage = `data: {"choices":[],"usage":{"total_tokens":700}}` + "\n\ndata: [DONE]\n\n"
)

// stream sends a word at once, and the usage a moment later, in two pieces. A moment is
// too short for a token to leak.
func stream(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Ratelimit-Remaining-Tokens", "123")
	w.Header().Set("Ratelimit", `"upstream";r=123;t=1`)
	for _, piece := range []string{word, usage[:30], usage[30:]} {
		_, _ = io.WriteString(w, piece)
		_ = http.NewResponseController(w).Flush()
		time.Sleep(time.Microsecond)
	}
}

// gateway is the program on a server, in front of another that plays the model.
type gateway struct {
	*testing.T
	client *http.Client
	key    string
}

func onGateway(t *testing.T, model http.HandlerFunc, f func(*gateway)) {
	synctest.Test(t, func(t *testing.T) {
		server := httptest.NewTestServer(t, app(upstream{
			url: &url.URL{Scheme: "http", Host: "example.com"}, model: "small", key: "secret",
			transport: httptest.NewTestServer(t, model).Client().Transport,
		}))
		server.Config.ErrorLog = log.New(t.Output(), "", 0)
		f(&gateway{t, server.Client(), "demo-key"})
	})
}

type answer struct {
	status int
	header http.Header
	text   string
}

// call reads the answer with read, hangs up, and waits for the gateway to finish.
func (g *gateway) call(body io.Reader, read func(io.Reader) ([]byte, error)) answer {
	r, err := http.NewRequestWithContext(g.Context(), http.MethodPost, "http://example.com/v1/chat/completions", body)
	require.NoError(g, err)
	r.Header.Set("Authorization", "Bearer "+g.key)
	r.Header.Set("Accept-Encoding", "br")
	resp, err := g.client.Do(r)
	require.NoError(g, err)
	text, err := read(resp.Body)
	require.NoError(g, err)
	require.NoError(g, resp.Body.Close())
	synctest.Sleep(5 * time.Microsecond)
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func (g *gateway) ask(body string) answer { return g.call(strings.NewReader(body), io.ReadAll) }

// spent learns the account's tokens from the headers of an empty call, which is refunded.
func (g *gateway) spent() int {
	_, tokens, _ := strings.Cut(g.ask("").header.Get("Ratelimit"), `"tokens";`)
	var left int
	_, err := fmt.Sscanf(tokens, "r=%d", &left)
	require.NoError(g, err)
	return 50_000 - maxAnswer - left
}

func TestCallIsChargedWhatItUsed(t *testing.T) {
	onGateway(t, stream, func(g *gateway) {
		assert.Equal(g, word+usage, g.ask(hello).text)
		assert.Equal(g, 700, g.spent())
		g.key = "other-key"
		assert.Zero(g, g.spent())
		g.key = "unknown"
		assert.Equal(g, 401, g.ask(hello).status)
	})
}

func TestOnlyOurQuotaHeadersReachTheClient(t *testing.T) {
	onGateway(t, stream, func(g *gateway) {
		header := g.ask(hello).header
		assert.NotContains(g, fmt.Sprint(header), "123")
		assert.Contains(g, header.Get("Ratelimit"), `"requests";r=59`)
		assert.Equal(g, "text/event-stream", header.Get("Content-Type"))
	})
}

func TestClientThatStopsEarlyGainsNothing(t *testing.T) {
	firstLine := func(r io.Reader) ([]byte, error) { return bufio.NewReader(r).ReadBytes('\n') }
	endless := func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, word)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
	onGateway(t, endless, func(g *gateway) {
		assert.Equal(g, word, g.call(strings.NewReader(hello), firstLine).text+"\n", "it comes before the stream ends")
		assert.Equal(g, len(hello)+maxAnswer, g.spent())

		unsized := func() io.Reader { return io.MultiReader(strings.NewReader(hello)) }
		assert.Equal(g, 200, g.call(unsized(), firstLine).status)
		assert.Contains(g, g.call(unsized(), io.ReadAll).text, `["tokens"]`)
	})
}

func TestUpstreamGetsOnlyWhatWasChargedFor(t *testing.T) {
	onGateway(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"model": "small", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1000,
			"stream": true, "stream_options": {"include_usage": true}}`, string(body))
		assert.Equal(t, "Bearer secret", r.Header.Get("Authorization"))
		assert.NotEqual(t, "br", r.Header.Get("Accept-Encoding"))
	}, func(g *gateway) {
		assert.Equal(g, 200, g.ask(`{"model": "huge", "n": 100, "max_tokens": 99999, "stream": false, `+hello[1:]).status)
		assert.Equal(g, 400, g.ask(`{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`).status)
		assert.Equal(g, 400, g.ask(strings.Replace(hello, "Hello", strings.Repeat("a", maxPrompt), 1)).status)
	})
}

func TestFailedCallCostsARequestButNoTokens(t *testing.T) {
	onGateway(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) }, func(g *gateway) {
		assert.Equal(g, 503, g.ask(hello).status)
		assert.Zero(g, g.spent())
		assert.Contains(g, g.ask(hello).header.Get("Ratelimit"), `"requests";r=57`)
	})
}
