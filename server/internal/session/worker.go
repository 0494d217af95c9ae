package session

import (
	"cmp"
	"context"

	"github.com/carrel-dev/carrel/server/internal/ids"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/spec"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const workerMemory = 512 << 20

// Worker is a container that runs the gateway's tools.
type Worker struct {
	Link      *link.Link
	Container string
	// Remove ends it, and must be called once.
	Remove func()
}

// StartWorker makes a worker of one of the workers' roles.
func (sup *Supervisor) StartWorker(ctx context.Context, p store.Project, role spec.Role) (*Worker, error) {
	if err := sup.Projects.Check(p); err != nil {
		return nil, err
	} else if err := sup.allowLaunch(p.User); err != nil {
		return nil, err
	}
	// A server that stops must not leave a container half made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), launchTimeout)
	defer cancel()
	container, err := sup.create(ctx, sandbox.Request{Role: role, ID: ids.New(), ProjectID: p.ID, Workspace: p.Path, Memory: min(workerMemory, int64(sup.Sandbox.MaxMemory))})
	if err == nil {
		var l *link.Link
		if l, err = sup.startAndLink(ctx, container); err == nil {
			return &Worker{l, container.ID, func() {
				_ = l.Close()
				sup.discard(ctx, container)
			}}, nil
		}
		sup.discard(ctx, container)
	}
	return nil, protocol.Errorf(protocol.CodeUnavailable, "the worker did not start: %v", err)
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
