//go:build linux

package checkpoint

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestOnlyProgramsThatWriteToAReplacedFileAreNamedAndEnded(t *testing.T) {
	f := newFixture(t)
	f.askGuests()
	writer, bystander := f.startAppender("data", `trap 'echo last words >&3; exit' TERM; `), f.startAppender("other", "")
	writer.append("1")
	first := f.take()
	writer.append("2")
	plan := f.dryRun(first.ID)
	if len(plan.Programs) != 1 || plan.Programs[0].PID != writer.pid || plan.Programs[0].Path != "data" {
		t.Fatalf("got %+v", plan)
	}
	_, err := f.Restore(t.Context(), f.by, first.ID, protocol.Restore{})
	refusal := testenv.Refused(t, err, protocol.CodeConflict)
	if !strings.Contains(refusal.Message, `"sh -c trap`) || !strings.Contains(refusal.Message, "--stop-programs") ||
		len(f.timeline().Checkpoints) != 1 || !writer.append("3") {
		t.Errorf("got %v, or something was done", refusal)
	}

	restored := testenv.Must(f.Restore(t.Context(), f.by, first.ID, protocol.Restore{StopPrograms: true}))(t)
	wantEqual(t, restored.Programs, plan.Programs...)
	if f.read("data") != "1\n" || writer.append("4") || !bystander.append("on") || f.read("other") != "on\n" {
		t.Errorf("data has %q and other %q, or the writer runs on", f.read("data"), f.read("other"))
	}
	f.restore(restored.Undo, "data")
	wantEqual(t, []string{f.read("data")}, "1\n2\n3\nlast words\n")
}

// unlinked has no link to any sandbox, as when they are paused.
type unlinked struct {
	Sandboxes
	onStop func()
}

func (s unlinked) Links(project string) map[string]*link.Link {
	links := s.Sandboxes.Links(project)
	for id := range links {
		links[id] = nil
	}
	return links
}

func (s unlinked) StopSession(ctx context.Context, id, reason string) error {
	s.onStop()
	return s.Sandboxes.StopSession(ctx, id, reason)
}

// No guest reports the test's own process, so it stands in for a program on the host, and for one in a paused sandbox.
func TestAWriterThatNoGuestNamesIsFoundToo(t *testing.T) {
	f := newFixture(t)
	f.askGuests()
	first := f.take()
	file := testenv.Must(os.Create(f.path("data")))(t)
	defer file.Close()
	_, err := f.Restore(t.Context(), f.by, first.ID, protocol.Restore{StopPrograms: true})
	if refusal := testenv.Refused(t, err, protocol.CodeConflict); !strings.Contains(refusal.Message, `on the host, is writing to "data"`) {
		t.Error(refusal)
	}

	f.Sandboxes = unlinked{f.sessions, func() { _ = file.Close() }}
	wantEqual(t, f.dryRun(first.ID).Programs, protocol.Program{Session: f.session.ID, Path: "data"})
	restored := testenv.Must(f.Restore(t.Context(), f.by, first.ID, protocol.Restore{StopPrograms: true}))(t)
	if state := f.session.View().Session.State; restored.Removed != 1 || state != protocol.StateStopped {
		t.Errorf("got %+v, and the session is %s", restored, state)
	}
}

func TestOneUsersRestoreHoldsUpNoOthers(t *testing.T) {
	f := newFixture(t)
	bob := identity.Caller{Project: f.Project("bob")}
	theirs := testenv.Must(f.Take(t.Context(), bob, protocol.CauseUser, ""))(t)
	testenv.Check(t, f.sessions.WithWriter(t.Context(), f.by.Project, func(*link.Link) error {
		return f.sessions.WithExclusive(t.Context(), f.by.Project, func() error {
			_, err := f.Restore(t.Context(), bob, theirs.ID, protocol.Restore{})
			return err
		})
	}))
}

func TestARestoreOverlapsNoSandboxThatIsStopping(t *testing.T) {
	f := newFixture(t)
	for _, change := range []func(*session.Session) error{
		func(s *session.Session) error { return s.Restart(t.Context(), 0) },
		func(s *session.Session) error { return s.Stop(t.Context(), "a test") },
	} {
		ended := make(chan error)
		go func() { ended <- change(f.session) }()
		for done := false; !done; {
			testenv.Check(t, f.sessions.WithExclusive(t.Context(), f.by.Project, func() error {
				for _, id := range testenv.Must(f.Runtime.List(t.Context()))(t) {
					if state, err := f.Runtime.Inspect(t.Context(), id); err != nil || !state.Paused {
						t.Fatalf("a sandbox is %+v, %v", state, err)
					}
				}
				return nil
			}))
			select {
			case err := <-ended:
				testenv.Check(t, err)
				done = true
			default:
			}
		}
	}
}
