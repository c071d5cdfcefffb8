package ginmw_test

import (
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

func TestSetCostTakesGinsContextAndErrorsHoldTheRefusal(t *testing.T) {
	p, err := policy.New(policy.Config{Rules: []policy.Rule{
		{Name: "tokens", Limit: bucket.PerHour(10), Key: keyfunc.IP(), Cost: func(keyfunc.Request) int { return 1 }},
	}})
	require.NoError(t, err)
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	var refusal *policy.Refusal
	r.Use(func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			require.ErrorAs(t, c.Errors.Last(), &refusal)
		}
	}, ginmw.Middleware(p))
	r.GET("/", func(c *gin.Context) { policy.SetCost(c, "tokens", 10) })
	for _, want := range []int{200, 429} {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "GET", "/", nil))
		assert.Equal(t, want, w.Code)
	}
	assert.Equal(t, []string{"tokens"}, refusal.Rules())
}
