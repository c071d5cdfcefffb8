package main

import (
	"encoding/xml"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func init() { gin.SetMode(gin.ReleaseMode) }

func TestEachModePassesItsCapacityAndIsDrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := httptest.NewTestServer(t, router())
		var runs [][]outcome
		for _, m := range modes {
			run := burst(server, m.path)
			var statuses []int
			for _, o := range run {
				statuses = append(statuses, o.status)
			}
			assert.Equal(t, []int{200, 200, 200, 200, 200, 200, 429, 429, 429, 429}, statuses, m.path)
			runs = append(runs, run)
		}
		var picture struct {
			Circles []struct{} `xml:"circle"`
		}
		require.NoError(t, xml.Unmarshal(draw(runs), &picture))
		assert.Len(t, picture.Circles, 2*6*len(modes))
	})
}
