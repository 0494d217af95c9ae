package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// roomyDisk is a disk that never fills.
type roomyDisk struct{}

func (roomyDisk) Folder(string) string { return "" }

func (roomyDisk) Space(context.Context, string) ([]spec.Disk, error) {
	return []spec.Disk{{Size: 1 << 40, Free: 1 << 40}}, nil
}

// reopen is open, with other options.
func (f *fixture) reopen(change func(*Options)) {
	opts := f.sup.Options
	change(&opts)
	f.sup.Close()
	f.sup = testenv.Must(Open(f.t.Context(), opts))(f.t)
	f.t.Cleanup(f.sup.Close)
}

func (f *fixture) paused(s *Session) bool {
	return testenv.Must(f.Runtime.Inspect(f.t.Context(), s.View().Session.Container))(f.t).Paused
}

func TestAPauseHoldsEverySessionOfAProjectUntilFilesAreDeleted(t *testing.T) {
	f := newFixture(t)
	limit := func(o *Options) { o.Disk, o.Disks = config.Disk{Allowance: 1 << 20}, roomyDisk{} }
	f.reopen(limit)
	s, other := f.start(), f.start()
	twin := testenv.Must(f.sup.Create(Request{Project: s.Project}))(t)
	testenv.Check(t, twin.Start(t.Context(), 0))
	container := s.View().Session.Container
	testenv.Check(t, os.WriteFile(filepath.Join(s.Project.Path, "big"), make([]byte, 2<<20), 0o600))
	testenv.Must(f.sup.Warden.Use(t.Context(), s.Project, ""))(t)
	for _, s := range []*Session{s, twin} {
		wantNotice(t, f.awaitState(s, protocol.StatePaused), protocol.NoticeDisk, "disk.allowance")
	}
	if !f.paused(s) || !f.paused(twin) || f.paused(other) {
		t.Fatal("the wrong containers are paused")
	}
	_, err := s.Link(t.Context(), link.CapExec)
	_ = testenv.Refused(t, err, protocol.CodeDiskFull)
	_ = testenv.Refused(t, twin.Restart(t.Context(), 0), protocol.CodeDiskFull)

	f.reopen(limit)
	s = f.sup.Find(s.ID)
	f.awaitState(s, protocol.StatePaused)
	_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeDiskFull)
	testenv.Must(f.sup.Warden.Delete(t.Context(), s.Project, "/workspace/big"))(t)
	testenv.Check(t, s.Start(t.Context(), 0))
	if now := f.awaitState(s, protocol.StateRunning); now.Container != container || f.paused(s) {
		t.Errorf("got %+v", now)
	}
	testenv.Eventually(t, "the helpers to go", func() bool { return len(f.containers()) == 2 })
}

func TestAPausedAgentIsWaitingForTheUser(t *testing.T) {
	f := newFixture(t)
	var told []protocol.AgentState
	f.reopen(func(o *Options) {
		o.OnAgent = func(_, _ string, state protocol.AgentState) { told = append(told, state) }
	})
	s := f.start()
	b := s.currentBox()
	s.update(func() { b.agent = &protocol.Agent{State: protocol.AgentWorking} })
	testenv.Check(t, f.sup.Warden.Hold(s.Project, func() error {
		for _, step := range []struct {
			why  string
			want protocol.AgentState
		}{{"", protocol.AgentWorking}, {"full", protocol.AgentWaiting}, {"fuller", protocol.AgentWaiting}, {"", protocol.AgentWorking}} {
			if s.explainPause(b, step.why); s.View().Session.Agent.State != step.want {
				t.Errorf("paused over %q, the agent is %+v", step.why, s.View().Session.Agent)
			}
		}
		return nil
	}))
	if !slices.Equal(told, []protocol.AgentState{protocol.AgentWaiting}) {
		t.Errorf("the webhook was told %q", told)
	}
}

// lossy pauses a container, and loses the first answer.
type lossy struct {
	sandbox.Runtime
	lost atomic.Bool
}

func (l *lossy) SetPaused(ctx context.Context, id string, paused bool) error {
	err := l.Runtime.SetPaused(ctx, id, paused)
	if !l.lost.Swap(true) {
		return errors.New("no answer")
	}
	return err
}

func TestAPauseWhoseAnswerWasLostIsUndone(t *testing.T) {
	f := newFixture(t)
	f.reopen(func(o *Options) { o.Runtime = &lossy{Runtime: o.Runtime} })
	s := f.start()
	if f.sup.Freeze(s.Project.ID, true, "") == nil {
		t.Fatal("the failure was not reported")
	}
	testenv.Eventually(t, "the sandbox to go on", func() bool { return !f.paused(s) })
}

func TestAHelperStartsNoProgramAndIsRemoved(t *testing.T) {
	f := newFixture(t)
	testenv.Check(t, f.sup.withHelper(t.Context(), f.Project("alice"), "a test", func(l *link.Link) error {
		got := l.Hello().Capabilities
		if !slices.Equal(got, []string{link.CapDiskUsage, link.CapTree, link.CapRestore}) || guestclient.For(t.Context(), l, link.MeasureOpenDeleted{}, time.Minute, new(link.OpenDeleted)) == nil {
			t.Errorf("a helper offers %q, or answers as a sandbox does", got)
		}
		return nil
	}))
	_, err := f.sup.Survey(t.Context(), f.Project("bob"), "/workspace/none", "")
	if _ = testenv.Refused(t, err, protocol.CodeNotFound); len(f.containers()) > 0 {
		t.Errorf("left behind: %q", f.containers())
	}
}
