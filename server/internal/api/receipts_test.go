package api

import (
	"slices"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestReceiptsAreFoundByEveryWordOfTheirRow(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	project, _, err := f.Projects.Add(t.Context(), "alice", protocol.NewProject{Name: "Corner shop", Path: t.TempDir()})
	testenv.Check(t, err)
	session := testenv.Must(alice.NewSession(t.Context(), protocol.NewSession{Project: project.ID, Name: "night shift"}))(t)
	testenv.Check(t, f.Receipts.Record(protocol.Receipt{
		User: "alice", Session: session.ID, Action: "sample", Verdict: audit.Deny, Reason: "no rule matches", Count: 3,
		Detail: map[string]string{"project": project.ID, "host": "a.test:80", "tool": "fetch"},
	}))
	found := func(text string) bool {
		receipts := testenv.Must(alice.Receipts(t.Context(), client.ReceiptQuery{Text: text, Limit: 100}))(t)
		return slices.ContainsFunc(receipts, func(r protocol.Receipt) bool { return r.Action == "sample" })
	}
	for _, text := range []string{
		"Denied", "night shift", "corner SHOP", project.ID, session.ID, "host a.test", "a.test denied", "×3",
		"sample Denied fetch: No rule matches. ×3 session night shift host a.test:80 project Corner shop",
	} {
		if !found(text) {
			t.Errorf("%q missed it", text)
		}
	}
	for _, text := range []string{"Allowed", "denied b.test", "day shift"} {
		if found(text) {
			t.Errorf("%q found it", text)
		}
	}
}
