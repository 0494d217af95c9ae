package api

import (
	"testing"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestADeletionThatMayHaveBegunHasAReceipt(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	_, err := alice.FreeDisk(t.Context(), alice.session.ID, "/workspace/none")
	_ = testenv.Refused(t, err, protocol.CodeNotFound)
	f.Runtime.SetDown(true)
	_, err = alice.FreeDisk(t.Context(), alice.session.ID, "/workspace/big")
	_ = testenv.Refused(t, err, protocol.CodeUnavailable)
	if f.Count("disk.delete", audit.Allow) != 1 {
		t.Error("want a receipt for the failure alone")
	}
}
