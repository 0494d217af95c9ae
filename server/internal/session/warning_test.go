package session

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestAWarningStandsUntilItIsDismissed(t *testing.T) {
	f := newFixture(t)
	s := testenv.Must(f.sup.Create(Request{Project: f.Project("alice")}))(t)
	write := func(path, text string) {
		path = filepath.Join(s.Project.Path, path)
		testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testenv.Check(t, os.WriteFile(path, []byte(text), 0o644))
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
	testenv.Check(t, s.Start(t.Context(), 0))
	warns()

	write(".git/hooks/pre-push", "just before the stop")
	testenv.Check(t, s.Stop(t.Context(), "test"))
	first := warns(".git/hooks")

	write(".envrc", "after the last look")
	f.open()
	s = f.sup.Find(s.ID)
	warns(".git/hooks")
	testenv.Check(t, s.Start(t.Context(), 0))
	_ = testenv.Refused(t, s.DismissWarning(first.At), protocol.CodeChanged)
	testenv.Check(t, s.DismissWarning(warns(".envrc", ".git/hooks").At))

	testenv.Check(t, os.Remove(filepath.Join(s.Project.Path, ".envrc")))
	f.open()
	s = f.sup.Find(s.ID)
	f.awaitState(s, protocol.StateRunning)
	warns()
	if changes, dismissals := f.Count("project.warning", audit.Event), f.Count("project.warning", audit.Allow); changes != 2 || dismissals != 1 {
		t.Errorf("receipts of %d changes and %d dismissals", changes, dismissals)
	}
}

func TestChoresAreNotActivityAndHideNone(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	burn := func() { testenv.Check(t, f.Runtime.Burn(s.View().Session.Container, 20*time.Second)) }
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
