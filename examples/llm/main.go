// Command llm gives each account a budget of tokens, in front of a server that streams
// OpenAI's chat completions. A call is charged the most that it could use, and gets the
// rest back when the upstream reports its usage. So stopping early gains nothing.
//
//	UPSTREAM_URL=http://localhost:11434 UPSTREAM_MODEL=llama3.2 UPSTREAM_KEY=none go run .
//	curl -i -H 'Authorization: Bearer demo-key' localhost:8080/v1/chat/completions \
//		-d '{"messages": [{"role": "user", "content": "Hello"}]}'
package main

import (
	"context"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

const (
	maxPrompt = 32 << 10 // in bytes
	maxAnswer = 1000     // in tokens
)

type accountKey struct{}

var accounts = map[string]string{"demo-key": "acme", "other-key": "globex"}

func main() {
	target, err := url.Parse(os.Getenv("UPSTREAM_URL"))
	if err != nil || target.Host == "" {
		log.Fatal("set UPSTREAM_URL to the model's server, as in http://localhost:11434")
	}
	model := upstream{url: target, model: os.Getenv("UPSTREAM_MODEL"), key: os.Getenv("UPSTREAM_KEY")}
	// The WriteTimeout frees the place of a client that stops reading.
	server := &http.Server{Addr: "localhost:8080", Handler: app(model), ReadTimeout: 30 * time.Second, WriteTimeout: 5 * time.Minute}
	log.Fatal(server.ListenAndServe())
}

func app(model upstream) http.Handler {
	account := keyfunc.Value(accountKey{})
	p, err := policy.New(policy.Config{Headers: policy.IETFHeaders, Rules: []policy.Rule{
		{Name: "requests", Limit: bucket.PerMinute(60), Key: account, MaxInFlight: 4},
		{
			Name: "tokens", Limit: bucket.PerMinute(50_000), Key: account,
			Cost: mostTokens, Counts: func(status int) bool { return status < http.StatusBadRequest },
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	proxy := model.proxy(func(ctx context.Context, tokens int) { policy.SetCost(ctx, "tokens", tokens) })
	mux := http.NewServeMux()
	mux.Handle("POST /v1/chat/completions", authenticate(nethttp.Middleware(p)(proxy)))
	return mux
}

// mostTokens needs no tokenizer, since a token is at least a byte long.
func mostTokens(r keyfunc.Request) int {
	if r.ContentLength < 0 { // The length is unknown.
		return maxPrompt + maxAnswer
	}
	return int(min(r.ContentLength, maxPrompt)) + maxAnswer
}

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account, ok := accounts[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
		if !ok {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "unknown API key", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), accountKey{}, account)))
	})
}
