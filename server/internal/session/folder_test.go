package session

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// moveAway moves a project's folder to where it is not looked for.
func moveAway(t *testing.T, p store.Project) (to string) {
	to = filepath.Join(t.TempDir(), "moved")
	testenv.Check(t, os.Rename(p.Workspace.Location(), to))
	return to
}

func replaceFolder(t *testing.T, p store.Project) {
	moveAway(t, p)
	testenv.Check(t, os.Mkdir(p.Workspace.Location(), 0o755))
}

func TestAReplacedFolderStopsItsSessionsAndAdmitsNoContainer(t *testing.T) {
	f := newFixture(t)
	for name, notice := range map[string]func(*Session) error{
		"a request": func(s *Session) error {
			_, err := s.Guest().Link(t.Context(), link.CapDial)
			return err
		},
		"a start":          func(s *Session) error { return s.Start(t.Context(), 0) },
		"a restart":        func(s *Session) error { return s.Restart(t.Context(), 0) },
		"a periodic check": func(s *Session) error { f.sup.enforceTimeouts(); return f.Projects.Check(s.Project) },
	} {
		s := f.start()
		replaceFolder(t, s.Project)
		_ = testenv.Refused(t, notice(s), protocol.CodeFolderReplaced)
		if now := f.awaitState(s, protocol.StateStopped); now.Notice.Code != protocol.CodeFolderReplaced {
			t.Errorf("%s: got %+v", name, now.Notice)
		}
		_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeFolderReplaced)
		for _, kind := range []role.Role{role.Helper, role.WritingWorker} {
			_, err := f.sup.Launcher.Launch(t.Context(), sandbox.Request{Role: kind, Project: s.Project})
			_ = testenv.Refused(t, err, protocol.CodeFolderReplaced)
		}

		testenv.Must(f.Projects.AcceptReplacement(t.Context(), s.Project))(t)
		testenv.Check(t, s.Start(t.Context(), 0))
		testenv.Check(t, s.Stop(t.Context(), "test"))
	}
}

func TestSessionsFollowAMovedProject(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	move := func(to string) error {
		_, _, err := f.Projects.Move(t.Context(), "alice", s.Project.ID, to, true)
		return err
	}
	// While its folder is in place, nothing is stopped unasked. Nor does a rename alone stop it.
	_ = testenv.Refused(t, move(t.TempDir()), protocol.CodeConflict)
	to := moveAway(t, s.Project)
	testenv.Must(s.Guest().Link(t.Context(), link.CapDial))(t)

	testenv.Check(t, move(to))
	_, err := f.sup.Create(Request{Project: s.Project})
	if _ = testenv.Refused(t, err, protocol.CodeConflict); !s.View().Removed || len(f.Containers()) > 0 {
		t.Fatalf("the old path still has %v", f.Containers())
	}
	for range 2 {
		next := f.sup.Find(s.ID)
		if now := next.View().Session; now.Project.Path != to || now.Name != "moved" || len(f.sup.All()) != 1 {
			t.Errorf("got %+v", now)
		}
		testenv.Check(t, next.Start(t.Context(), 0))
		f.open()
	}
}

func TestAProjectIsNotRemovedUnderAContainer(t *testing.T) {
	f := newFixture(t)
	p := f.Project("alice")
	worker := testenv.Must(f.sup.Launcher.Launch(t.Context(), sandbox.Request{Role: role.WritingWorker, Project: p}))(t)
	done := make(chan error)
	go func() {
		_, err := f.Projects.Remove(t.Context(), "alice", p.ID)
		done <- err
	}()
	testenv.Eventually(t, "the removal to begin", func() bool { return f.Projects.CheckCurrent(p) != nil })
	_, err := f.sup.Create(Request{Project: p})
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	testenv.Check(t, worker.Remove())
	testenv.Check(t, <-done)
}
