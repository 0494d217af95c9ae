package session

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/rig"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestAWarningStandsUntilItIsDismissed(t *testing.T) {
	f := newFixture(t)
	s := rig.Must(f.sup.Create(Request{Project: f.Project("alice")}))(t)
	write := func(path, text string) {
		path = filepath.Join(s.Project.Path, path)
		rig.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Check(t, os.WriteFile(path, []byte(text), 0o644))
	}
	warns := func(paths ...string) *protocol.HostWarning {
		t.Helper()
		warning := s.View().Session.Warning
		if (warning == nil) != (paths == nil) || warning != nil && !slices.Equal(warning.Paths, paths) {
			t.Fatalf("got %+v, want %q", warning, paths)
		}
		return warning
	}
	write(".envrc", "the user's own")
	rig.Check(t, s.Start(t.Context(), 0))
	warns()

	write(".git/hooks/pre-push", "just before the stop")
	rig.Check(t, s.Stop(t.Context(), "test"))
	first := warns(".git/hooks")

	write(".envrc", "after the last look")
	f.open()
	s = f.sup.Find(s.ID)
	warns(".git/hooks")
	rig.Check(t, s.Start(t.Context(), 0))
	_ = rig.Refused(t, s.DismissWarning(first.At), protocol.CodeChanged)
	rig.Check(t, s.DismissWarning(warns(".envrc", ".git/hooks").At))

	rig.Check(t, os.Remove(filepath.Join(s.Project.Path, ".envrc")))
	f.open()
	s = f.sup.Find(s.ID)
	f.awaitState(s, protocol.StateRunning)
	warns()
	if changes, dismissals := f.Count("project.warning", gate.Event), f.Count("project.warning", gate.Allow); changes != 2 || dismissals != 1 {
		t.Errorf("receipts of %d changes and %d dismissals", changes, dismissals)
	}
}

func TestChoresAreNotActivityAndHideNone(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	burn := func() { rig.Check(t, f.Runtime.Burn(s.View().Session.Container, 20*time.Second)) }
	// Every other chore is still in progress when the patrol comes.
	var done func(time.Duration)
	poll := func() {
		if done != nil {
			done(20 * time.Second)
			done = nil
			return
		}
		done = s.Chore()
		burn()
	}
	f.pass(2*time.Hour, func() {
		poll()
		burn()
		if now := s.View().Session; now.Notice != nil {
			t.Fatalf("a busy session has %+v", now.Notice)
		}
	})
	f.pass(55*time.Minute, poll)
	wantNotice(t, s.View().Session, protocol.NoticeIdle, "stop soon")
}
