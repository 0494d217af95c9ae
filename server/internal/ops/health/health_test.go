package health

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestChecksTimeOutAndAreNotRunForEachCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		m := Monitor{Checks: []Check{
			{"stuck", func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }},
			{"quick", func(ctx context.Context) error { runs++; return ctx.Err() }},
		}}
		for want := 1; want <= 2; want++ {
			m.Results()
			if got := m.Results(); runs != want || got[0].Err == nil || got[1] != (Result{Name: "quick"}) {
				t.Errorf("got %v after %d runs", got, runs)
			}
			time.Sleep(cacheFor)
		}
	})
}
