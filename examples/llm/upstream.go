package main

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
)

// upstream is the server that runs the model.
type upstream struct {
	url        *url.URL
	model, key string
	transport  http.RoundTripper // nil is http.DefaultTransport
}

// proxy streams the model's answers, and calls used with each one's tokens.
func (u upstream) proxy(used func(ctx context.Context, tokens int)) http.Handler {
	proxy := &httputil.ReverseProxy{
		Transport: u.transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = ""
			r.SetURL(u.url)
			// None of the client's headers go on: an Accept-Encoding would hide the usage.
			r.Out.Header = http.Header{"Authorization": {"Bearer " + u.key}, "Content-Type": {"application/json"}}
		},
		ModifyResponse: func(resp *http.Response) error {
			// The rest describe our own account with the upstream, and its quota.
			maps.DeleteFunc(resp.Header, func(name string, _ []string) bool {
				return name != "Content-Type" && name != "Cache-Control" && name != "Retry-After"
			})
			resp.Body = &meter{ReadCloser: resp.Body, used: func(tokens int) { used(resp.Request.Context(), tokens) }}
			return nil
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call, err := u.call(http.MaxBytesReader(w, r.Body, maxPrompt))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r = r.Clone(r.Context())
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(call)), int64(len(call)), nil
		proxy.ServeHTTP(w, r)
	})
}

// call keeps only the text of a client's request. Other fields, such as n or an image's
// URL, could make it cost more than it was charged.
func (u upstream) call(body io.Reader) ([]byte, error) {
	var asked struct {
		Messages []struct {
			Role    string `json:"role"`
			Content string `json:"content"`
		} `json:"messages"`
	}
	if err := json.UnmarshalRead(body, &asked); err != nil {
		return nil, err
	}
	return json.Marshal(map[string]any{
		"model": u.model, "messages": asked.Messages, "max_tokens": maxAnswer,
		"stream": true, "stream_options": map[string]bool{"include_usage": true},
	})
}
