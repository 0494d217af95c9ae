package session

import (
	"cmp"
	"context"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const workerMemory = 512 << 20

// Worker is a container that runs the gateway's tools, or a sidecar.
type Worker struct {
	Link      *link.Link
	Container string
	// Remove ends it, and must be called once.
	Remove func()
}

// StartWorker makes a worker of one of the workers' roles.
func (sup *Supervisor) StartWorker(ctx context.Context, p store.Project, role spec.Role) (*Worker, error) {
	return sup.startBeside(ctx, p, sandbox.Request{Role: role, Memory: min(workerMemory, int64(sup.Sandbox.MaxMemory))})
}

// StartSidecar makes a container that sees the processes of the session's sandbox, and can trace them.
func (s *Session) StartSidecar(ctx context.Context) (*Worker, error) {
	b := s.currentBox()
	if b == nil {
		return nil, protocol.Errorf(protocol.CodeNotRunning, "the session is stopped: start it first")
	} else if err := s.sup.Receipts.Record(b.receipt("container.sidecar", audit.Allow, "a debugger could not reach a process, and there is a grant")); err != nil {
		return nil, err
	}
	return s.sup.startBeside(ctx, s.Project, sandbox.Request{Role: spec.Sidecar, Memory: minMemory, Target: b.container})
}

func (sup *Supervisor) startBeside(ctx context.Context, p store.Project, req sandbox.Request) (*Worker, error) {
	if err := sup.Projects.Check(p); err != nil {
		return nil, err
	} else if err := sup.allowLaunch(p.User); err != nil {
		return nil, err
	}
	// A server that stops must not leave a container half made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), launchTimeout)
	defer cancel()
	req.ID, req.ProjectID, req.Workspace = ids.New(), p.ID, p.Path
	container, err := sup.create(ctx, req)
	if err == nil {
		var l *link.Link
		if l, _, err = sup.startAndLink(ctx, container); err == nil {
			return &Worker{l, container.ID, func() {
				_ = l.Close()
				sup.discard(ctx, container)
			}}, nil
		}
		sup.discard(ctx, container)
	}
	return nil, protocol.Errorf(protocol.CodeUnavailable, "the %s did not start: %v", req.Role.Family(), err)
}

// Active reports whether one of the project's sessions, or with "" any, is neither stopped nor paused for its disk.
func (sup *Supervisor) Active(project, session string) bool {
	for s := range sup.boxes(project) {
		if cmp.Or(session, s.ID) == s.ID && s.View().Session.State != protocol.StatePaused {
			return true
		}
	}
	return false
}

// Writing keeps a restore of the project from starting until done is called.
func (sup *Supervisor) Writing(project string) (done func()) {
	door := sup.door(project)
	door.RLock()
	door.writers.Add(1)
	return func() {
		door.writers.Add(-1)
		door.RUnlock()
	}
}
