package policy_test

import (
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestRuleWhoseKeysAreAllEmptyIsLoggedOnce(t *testing.T) {
	byForm := func(r keyfunc.Request) string { return r.FormValue("account") }
	for name, c := range map[string]struct {
		key    keyfunc.Func
		first  string // the first request's query
		others []policy.Rule
		lines  int
	}{
		"a form that is never sent": {key: byForm, lines: 1},
		"a misspelt Value":          {key: keyfunc.Value("usr"), others: []policy.Rule{{Name: "all", Limit: bucket.Unlimited(), Key: global}}, lines: 1},
		"a key that worked once":    {key: byForm, first: "?account=ann"},
	} {
		var log strings.Builder
		p, err := policy.New(policy.Config{
			Logger: slog.New(slog.NewTextHandler(&log, nil)), Rules: append(c.others, policy.Rule{Name: "login", Limit: bucket.PerHour(5), Key: c.key}),
		})
		require.NoError(t, err)
		send := func(n int, query string) {
			for range n {
				r := httptest.NewRequestWithContext(t.Context(), "POST", "/login"+query, strings.NewReader(`{"account":"ann"}`))
				_ = p.Admit(httptest.NewRecorder(), keyfunc.Request{Request: r})
			}
		}
		send(1, c.first)
		send(998, "")
		assert.Empty(t, log.String(), name)
		send(2000, "")
		assert.Equal(t, c.lines, strings.Count(log.String(), "\n"), name)
		assert.Equal(t, c.lines, strings.Count(log.String(), "rule=login"), name)
	}
}
