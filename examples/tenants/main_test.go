package main

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestABacklogHoldsUpOnlyItsOwner(t *testing.T) {
	const turn = 20 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		handler, start := app(), time.Now()
		write := func(tenant string) {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/"+tenant+"/rows", nil))
			assert.Equal(t, 200, w.Code)
		}
		var busy sync.WaitGroup
		for range 100 {
			busy.Go(func() { write("busy") })
		}

		time.Sleep(10*turn + turn/2)
		sent := time.Now()
		write("quiet")
		assert.LessOrEqual(t, time.Since(sent), 3*turn)

		busy.Wait()
		assert.Equal(t, 100*turn, time.Since(start), "101 writes, with no turn unused")
	})
}
