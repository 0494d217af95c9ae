package audit

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// failingStore blocks each write until it receives the error to return.
type failingStore struct {
	Store
	failure chan error
}

func (s failingStore) AddReceipt(context.Context, store.Receipt) error { return <-s.failure }

func TestARepeatFailsIfTheFirstReceiptCannotBeWritten(t *testing.T) {
	f := newFixture(t)
	synctest.Test(t, func(t *testing.T) {
		errFull := errors.New("the disk is full")
		failure, results := make(chan error), make(chan error)
		f.Log.db = failingStore{f.db, failure}
		for range 2 {
			go func() { results <- f.CoalesceBy("a.test:443", protocol.Receipt{Action: "egress", Verdict: Allow}) }()
			synctest.Wait()
		}
		failure <- errFull
		for range 2 {
			if err := <-results; !errors.Is(err, errFull) {
				t.Errorf("got %v, so a request would be granted without a receipt", err)
			}
		}
	})
}
