package policy_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
	"github.com/leakybucket/leakybucket/policy"
)

func TestQuotasReportTheNamedRulesOnTheRealRequest(t *testing.T) {
	var seen []string
	p := newPolicy(t, policy.Config{Rules: []policy.Rule{
		{Name: "tenant", Limit: bucket.PerHour(2), Key: func(r keyfunc.Request) string {
			seen = append(seen, r.URL.Path)
			return strings.Split(r.URL.Path, "/")[2]
		}},
		{Name: "all", Limit: bucket.Unlimited(), Key: global},
	}})
	report := func(rules ...string) string {
		w := httptest.NewRecorder()
		nethttp.Quotas(p, rules...).ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "GET", "/v1/acme/rate_limit", nil))
		return w.Body.String()
	}
	assert.JSONEq(t, `{"quotas":[{"rule":"all","limit":"unlimited"}]}`, report("all"))
	assert.Empty(t, seen)
	assert.Regexp(t, `"rule":"tenant".*"remaining":2,.*"rule":"all"`, report())
	assert.Equal(t, []string{"/v1/acme/rate_limit"}, seen)
	assert.PanicsWithValue(t, `leakybucket: Quotas was given "tenants", and the policy has no such rule`, func() { report("tenants") })
}
