package api

import (
	"testing"

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/rig"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestADeletionThatMayHaveBegunHasAReceipt(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	_, err := alice.FreeDisk(t.Context(), alice.session.ID, "/workspace/none")
	_ = rig.Refused(t, err, protocol.CodeNotFound)
	f.Runtime.SetDown(true)
	_, err = alice.FreeDisk(t.Context(), alice.session.ID, "/workspace/big")
	if _ = rig.Refused(t, err, protocol.CodeUnavailable); f.Count("disk.delete", gate.Allow) != 1 {
		t.Error("want a receipt for the failure alone")
	}
}
