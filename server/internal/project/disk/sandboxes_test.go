package disk_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/project/disk"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/internal/testenv/sessiontest"
	"github.com/carrel-dev/carrel/server/protocol"
)

// roomyDisk is a disk that never fills.
type roomyDisk struct{}

func (roomyDisk) Group(store.WorkspaceRef) string { return "" }

func (roomyDisk) Space(context.Context, string) ([]workspace.Disk, error) {
	return []workspace.Disk{{Size: 1 << 40, Free: 1 << 40}}, nil
}

// server runs sessions under an Enforcer.
type server struct {
	t *testing.T
	*testenv.Env
	*sessiontest.Server
	enforcer *disk.Enforcer
	stop     func()
}

func startServer(t *testing.T, env *testenv.Env, runtime sandbox.Runtime) *server {
	f := &server{t: t, Env: env, Server: sessiontest.Open(t, env, runtime)}
	f.enforcer, f.stop = f.WatchDisk(config.Disk{Allowance: 1 << 20}, roomyDisk{})
	f.Start()
	return f
}

func (f *server) paused(s *session.Session) bool {
	return testenv.Must(f.Env.Runtime.Inspect(f.t.Context(), s.View().Session.Container))(f.t).Paused
}

func TestAPauseHoldsEverySessionOfAProjectUntilFilesAreDeleted(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	f := startServer(t, env, env.Runtime)
	s, other := f.Run(f.Project("alice")), f.Run(f.Project("alice"))
	twin := f.Run(s.Project)
	container := s.View().Session.Container
	testenv.Check(t, os.WriteFile(filepath.Join(s.Project.Workspace.Location(), "big"), make([]byte, 2<<20), 0o600))
	testenv.Must(f.enforcer.Use(t.Context(), s.Project, ""))(t)
	for _, s := range []*session.Session{s, twin} {
		notice := f.Await(s.ID, protocol.StatePaused).Notice
		if notice == nil || notice.Kind != protocol.NoticeDisk || !strings.Contains(notice.Message, "disk.allowance") {
			t.Fatalf("got the notice %+v", notice)
		}
	}
	if !f.paused(s) || !f.paused(twin) || f.paused(other) {
		t.Fatal("the wrong containers are paused")
	}
	_, err := s.Guest().Link(t.Context(), link.CapExec)
	_ = testenv.Refused(t, err, protocol.CodeDiskFull)
	_ = testenv.Refused(t, twin.Restart(t.Context(), 0), protocol.CodeDiskFull)

	f.stop()
	f.Close()
	f = startServer(t, env, env.Runtime)
	s = f.Find(s.ID)
	f.Await(s.ID, protocol.StatePaused)
	_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeDiskFull)
	testenv.Must(f.enforcer.Delete(t.Context(), s.Project, "/workspace/big"))(t)
	testenv.Check(t, s.Start(t.Context(), 0))
	if now := f.Await(s.ID, protocol.StateRunning); now.Container != container || f.paused(s) {
		t.Errorf("got %+v", now)
	}
	testenv.Eventually(t, "the helpers to go", func() bool { return len(f.Containers()) == 2 })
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
	t.Parallel()
	env := testenv.New(t)
	f := startServer(t, env, &lossy{Runtime: env.Runtime})
	s := f.Run(f.Project("alice"))
	if f.enforcer.Sandboxes.SetPaused(t.Context(), s.Project.ID, true, "") == nil {
		t.Fatal("the failure was not reported")
	}
	testenv.Eventually(t, "the sandbox to go on", func() bool { return !f.paused(s) })
}
