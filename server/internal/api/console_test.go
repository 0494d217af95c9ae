package api

import (
	"net/http"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/internal/network/console"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func newConsoleFixture(t *testing.T) *fixture {
	var f *fixture
	f = newFixture(t, func(o *Options) {
		o.Console = console.NewStore(func(id string) bool { return f.server.Sessions.Find(id) != nil }, o.Now)
	})
	return f
}

func (f *fixture) logTexts(p person, level protocol.ConsoleLevel, texts ...string) {
	var report protocol.ConsoleReport
	for _, text := range texts {
		report.Events = append(report.Events, protocol.ConsoleEvent{Level: level, Kind: protocol.KindConsole, Text: text})
	}
	f.server.Console.Log(p.session.ID).Add(3000, report)
}

func wantTexts(t *testing.T, page protocol.ConsoleEntries, want string) {
	t.Helper()
	texts := describeAll(page.Entries, func(e protocol.ConsoleEntry) string { return e.Event.Text })
	if got := strings.Join(texts, " "); got != want || !page.Enabled {
		t.Errorf("got %q (enabled: %v), want %q", got, page.Enabled, want)
	}
}

func TestEachSessionHasItsOwnConsoleUntilItIsRemoved(t *testing.T) {
	f := newConsoleFixture(t)
	alice, bob := f.person("alice"), f.person("bob")
	f.logTexts(alice, protocol.LevelInfo, "a", "<b>")
	f.logTexts(alice, protocol.LevelError, "c")
	f.logTexts(bob, protocol.LevelInfo, "bob's")
	read := func(p person, q client.ConsoleQuery) protocol.ConsoleEntries {
		return testenv.Must(p.Console(t.Context(), p.session.ID, q))(t)
	}
	first := read(alice, client.ConsoleQuery{Limit: 2})
	wantTexts(t, first, "a <b>")
	wantTexts(t, read(alice, client.ConsoleQuery{After: first.Next}), "c")
	wantTexts(t, read(alice, client.ConsoleQuery{Level: protocol.LevelWarn}), "c")
	for query, status := range map[string]int{"after=0": 200, "after=-1": 400, "level=loud": 400, "limit=0": 400, "limit=501": 400} {
		f.want(status, "GET /api/sessions/"+alice.session.ID+"/console?"+query, "", bearer(alice.apiToken))
	}
	testenv.Check(t, alice.ClearConsole(t.Context(), alice.session.ID))
	wantTexts(t, read(alice, client.ConsoleQuery{}), "")
	wantTexts(t, read(bob, client.ConsoleQuery{}), "bob's")

	f.want(http.StatusNoContent, "DELETE /api/sessions/"+bob.session.ID, "", bearer(bob.apiToken))
	f.logTexts(bob, protocol.LevelInfo, "late")
	left, _ := f.server.Console.Log(bob.session.ID).Read(console.Query{Limit: 10})
	wantTexts(t, left, "")
}

func TestAConsoleViewerHearsEntriesAndClearsWhileAnotherStalls(t *testing.T) {
	f := newConsoleFixture(t)
	alice := f.person("alice")
	stalled, viewer := f.open(f.token(alice, nil)), f.open(f.token(alice, nil))
	stalled.send(protocol.WatchConsole{})
	expect[protocol.ConsoleEntries](stalled)
	// JSON makes 12 MB of these, which is more than the sockets hold.
	for range 250 {
		f.logTexts(alice, protocol.LevelInfo, strings.Repeat("<", protocol.MaxConsoleText))
	}
	f.logTexts(alice, protocol.LevelError, "seen")
	seen := testenv.Must(alice.Console(t.Context(), alice.session.ID, client.ConsoleQuery{Level: protocol.LevelError}))(t)
	f.logTexts(alice, protocol.LevelInfo, "missed")

	viewer.send(protocol.WatchConsole{After: seen.Next})
	wantTexts(t, *expect[protocol.ConsoleEntries](viewer), "missed")
	f.logTexts(alice, protocol.LevelInfo, "live")
	live := expect[protocol.ConsoleEntries](viewer)
	wantTexts(t, *live, "live")
	testenv.Check(t, alice.ClearConsole(t.Context(), alice.session.ID))
	if cleared := expect[protocol.ConsoleEntries](viewer); cleared.First <= live.Next {
		t.Errorf("after a clear, entries are kept from %d", cleared.First)
	}
}
