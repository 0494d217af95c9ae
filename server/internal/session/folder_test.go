package session

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// moveAway moves a project's folder to where it is not looked for.
func moveAway(t *testing.T, p store.Project) (to string) {
	to = filepath.Join(t.TempDir(), "moved")
	testenv.Check(t, os.Rename(p.Path, to))
	return to
}

func replaceFolder(t *testing.T, p store.Project) {
	moveAway(t, p)
	testenv.Check(t, os.Mkdir(p.Path, 0o755))
}

func TestAReplacedFolderStopsItsSessionsAndAdmitsNoContainer(t *testing.T) {
	f := newFixture(t)
	for name, notice := range map[string]func(*Session) error{
		"a request": func(s *Session) error {
			_, err := s.Link(t.Context(), link.CapDial)
			return err
		},
		"a start":    func(s *Session) error { return s.Start(t.Context(), 0) },
		"a restart":  func(s *Session) error { return s.Restart(t.Context(), 0) },
		"the patrol": func(s *Session) error { f.sup.enforceTimeouts(); return f.Projects.Check(s.Project) },
	} {
		s := f.start()
		replaceFolder(t, s.Project)
		_ = testenv.Refused(t, notice(s), protocol.CodeFolderReplaced)
		if now := f.awaitState(s, protocol.StateStopped); now.Notice.Code != protocol.CodeFolderReplaced {
			t.Errorf("%s: got %+v", name, now.Notice)
		}
		_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeFolderReplaced)
		_, err := f.sup.Survey(t.Context(), s.Project, "", "")
		_ = testenv.Refused(t, err, protocol.CodeFolderReplaced)
		_, err = f.sup.StartWorker(t.Context(), s.Project, spec.WritingWorker)
		_ = testenv.Refused(t, err, protocol.CodeFolderReplaced)

		testenv.Must(f.Projects.AcceptReplacement(t.Context(), s.Project))(t)
		testenv.Check(t, s.Start(t.Context(), 0))
		testenv.Check(t, s.Stop(t.Context(), "test"))
	}
}

type beforeStart struct {
	sandbox.Runtime
	act func()
}

func (r beforeStart) Start(ctx context.Context, container string) error {
	r.act()
	return r.Runtime.Start(ctx, container)
}

func TestAFolderThatIsReplacedAsAHelperStartsIsNotWorkedIn(t *testing.T) {
	t.Parallel()
	r := testenv.New(t)
	p := r.Project("alice")
	sup := testenv.Must(Open(t.Context(), Options{
		Runtime: beforeStart{r.Runtime, func() { replaceFolder(t, p) }}, Store: r.Store, Projects: r.Projects, Receipts: r.Receipts,
		Sandbox: r.Config.Sandbox, Limits: r.Config.Sessions, Log: r.Log, Now: r.Now,
	}))(t)
	defer sup.Close()
	if _, err := sup.Survey(t.Context(), p, "", ""); err == nil {
		t.Error("the helper worked in the new folder")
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
	testenv.Must(s.Link(t.Context(), link.CapDial))(t)

	testenv.Check(t, move(to))
	_, err := f.sup.Create(Request{Project: s.Project})
	if _ = testenv.Refused(t, err, protocol.CodeConflict); !s.View().Removed || len(f.containers()) > 0 {
		t.Fatalf("the old path still has %v", f.containers())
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
	worker := testenv.Must(f.sup.StartWorker(t.Context(), p, spec.WritingWorker))(t)
	done := make(chan error)
	go func() {
		_, err := f.Projects.Remove(t.Context(), "alice", p.ID)
		done <- err
	}()
	testenv.Eventually(t, "the removal to begin", func() bool { return f.Projects.CheckCurrent(p) != nil })
	_, err := f.sup.Create(Request{Project: p})
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	worker.Remove()
	testenv.Check(t, <-done)
}
