package main

import (
	"bytes"
	"encoding/json/v2"
	"io"
)

// meter passes on a stream of server-sent events, and reports the usage in them.
type meter struct {
	io.ReadCloser
	used func(tokens int)
	line []byte // so far
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	for part := range bytes.Lines(p[:n]) {
		if m.line = append(m.line, part...); bytes.HasSuffix(part, []byte("\n")) {
			m.endLine()
		}
	}
	return n, err
}

func (m *meter) endLine() {
	var event struct {
		Usage struct {
			Tokens int `json:"total_tokens"`
		} `json:"usage"`
	}
	if data, ok := bytes.CutPrefix(m.line, []byte("data:")); ok && json.Unmarshal(data, &event) == nil && event.Usage.Tokens > 0 {
		m.used(event.Usage.Tokens)
	}
	m.line = m.line[:0]
}
