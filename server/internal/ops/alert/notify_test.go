package alert

import (
	"slices"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestOnlyWantedNotificationsAreSentAndEachUsersAreLimited(t *testing.T) {
	var sent []protocol.AlertKind
	n := &Notifier{
		Wanted:  []string{"waiting", "approval"},
		Now:     func() time.Time { return time.Unix(1e9, 0) },
		Deliver: func(a protocol.Alert) { sent = append(sent, a.Kind) },
	}
	for range 100 {
		for _, state := range []protocol.AgentState{protocol.AgentWorking, protocol.AgentWaiting, protocol.AgentDone} {
			n.Agent("alice", "s", state)
		}
	}
	n.Observe(protocol.Receipt{User: "bob", Action: "approval", Verdict: audit.Allow, Reason: "the user answered"})
	n.Observe(protocol.Receipt{User: "bob", Action: "approval", Verdict: audit.Event, Reason: approval.Asked})
	want := append(slices.Repeat([]protocol.AlertKind{protocol.NotifyWaiting}, notifyBurst), protocol.NotifyApproval)
	if !slices.Equal(sent, want) {
		t.Errorf("got %v", sent)
	}
}
