package tool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/pack"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxUserWorkers leaves part of role.MaxWorkers for other users.
	maxUserWorkers = 8
	// A worker is removed once it has been idle for idleTimeout, or its project has stopped. Both are checked every checkInterval.
	idleTimeout   = 10 * time.Minute
	checkInterval = time.Second
)

// Launcher starts workers.
type Launcher interface {
	Launch(context.Context, sandbox.Request) (*sandbox.Instance, error)
}

// Workspaces prevents a restore while a tool writes to a project.
type Workspaces interface {
	LockForTool(projectID string) (unlock func())
}

// isRunning reports whether a session is neither stopped nor paused. An empty sessionID means any session of the project.
func (g *Gateway) isRunning(projectID, sessionID string) bool {
	return slices.ContainsFunc(g.Sessions.Active(projectID), func(a session.Active) bool {
		return (sessionID == "" || a.ID == sessionID) && a.View().Session.State != protocol.StatePaused
	})
}

// Egress lets a worker reach some hosts, for one call.
type Egress interface {
	AllowHosts(ctx context.Context, who identity.Caller, tool string, hosts []string) (takeBack func())
}

var roles = map[pack.Access]role.Role{
	pack.AccessNone: role.Worker, pack.AccessRead: role.ReadingWorker, pack.AccessWrite: role.WritingWorker,
}

// worker is a container that runs one call at a time, for one project, one digest of a pack and one level of access.
type worker struct {
	gateway *Gateway
	project store.Project
	pack    *pack.Pack
	access  pack.Access

	// These are set before the first token is put in free.
	*sandbox.Instance
	egress Egress
	// free holds a token while the worker is idle. The goroutine that takes the token owns the worker until release.
	free chan struct{}
	// tainted is true if the last call failed or left something behind, so that the worker must not be reused.
	tainted bool
	// stop ends the worker, and stopped is closed once it has ended. startErr says why it never started.
	stop     context.CancelFunc
	stopped  chan struct{}
	startErr error
	// usedAt is guarded by the gateway's mu.
	usedAt time.Time
}

var errInactive = errors.New("the session is stopped or paused, and tools run only for one that is running")

// acquireWorker waits until the call's worker is free, and reports whether it had to wait. The caller must release the worker.
func (c *call) acquireWorker() (w *worker, waited bool, err error) {
	for ; ; waited = true {
		if !c.isRunning(c.caller.Project.ID, c.caller.Session) {
			return nil, waited, errInactive
		}
		w, err = c.findWorker()
		if err != nil {
			return nil, waited, err
		}
		acquired, blocked := w.acquire()
		switch {
		case acquired && w.serves(c) && !isClosed(w.Link.Done()):
			return w, waited || blocked, nil
		case acquired: // The worker is broken, or is being evicted to make room.
			w.stop()
			<-w.stopped
		case w.startErr != nil && w.serves(c):
			return nil, true, w.startErr
		}
	}
}

// acquire waits until the worker is free or has stopped. Blocked is true if it had to wait.
func (w *worker) acquire() (acquired, blocked bool) {
	select {
	case <-w.free:
		return true, false
	default:
	}
	select {
	case <-w.free:
		return true, true
	case <-w.stopped:
		return false, true
	}
}

func (w *worker) serves(c *call) bool {
	return w.project.ID == c.caller.Project.ID && w.pack.Digest == c.pack.Digest && w.access == c.tool.Project
}

// findWorker returns the call's worker, which it starts if necessary. If there is no room for another worker,
// it returns the least recently used idle worker, for the caller to evict.
func (c *call) findWorker() (*worker, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, errors.New("the server is shutting down")
	}
	if i := slices.IndexFunc(c.workers, func(w *worker) bool { return w.serves(c) }); i >= 0 {
		return c.workers[i], nil
	}
	// A user at their own limit evicts only their own workers.
	candidates := slices.DeleteFunc(slices.Clone(c.workers), func(w *worker) bool { return w.project.User != c.caller.Project.User })
	if len(candidates) < maxUserWorkers {
		if len(c.workers) < role.MaxWorkers {
			return c.addWorker(), nil
		}
		candidates = slices.Clone(c.workers)
	}
	candidates = slices.DeleteFunc(candidates, func(w *worker) bool { return len(w.free) == 0 })
	if len(candidates) == 0 {
		return nil, fmt.Errorf("every worker is busy, of %d for a user and %d in all: try again when one has finished",
			maxUserWorkers, role.MaxWorkers)
	}
	return slices.MinFunc(candidates, func(a, b *worker) int { return a.usedAt.Compare(b.usedAt) }), nil
}

// addWorker starts a worker for the call in the background. The caller must hold the gateway's mu.
func (c *call) addWorker() *worker {
	g := c.Gateway
	w := &worker{
		gateway: g, project: c.caller.Project, pack: c.pack, access: c.tool.Project,
		free: make(chan struct{}, 1), stopped: make(chan struct{}), usedAt: g.Now(),
	}
	var ctx context.Context
	ctx, w.stop = context.WithCancel(g.ctx)
	g.workers = append(g.workers, w)
	g.tasks.Go(func() {
		defer w.stop()
		w.startErr = w.run(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.workers = slices.DeleteFunc(g.workers, func(other *worker) bool { return other == w })
		close(w.stopped)
	})
	return w
}

// run starts the worker's container. It removes the container once the worker is stopped, idle or broken, or its project has stopped.
func (w *worker) run(ctx context.Context) (err error) {
	g := w.gateway
	if w.Instance, err = g.Launcher.Launch(ctx, sandbox.Request{Role: roles[w.access], Project: w.project}); err != nil {
		return err
	}
	defer func() { _ = w.Remove() }() // If this fails, the launcher removes the container later as an orphan.
	var hosts []string
	for _, t := range w.pack.Tools {
		hosts = append(hosts, w.pack.Hosts(t)...)
	}
	if w.egress, err = g.Connect(w.Link, w.project, hosts); err != nil {
		return fmt.Errorf("the worker did not start: %w", err)
	}
	g.Receipts.TryRecord(protocol.Receipt{
		User: w.project.User, Action: "container.worker", Verdict: audit.Event, Reason: "a tool was called",
		Detail: map[string]string{"project": w.project.ID, "container": w.Container.ID, "pack": w.pack.Name, "access": string(w.access)},
	})
	w.free <- struct{}{}
	for g.isRunning(w.project.ID, "") && !w.acquireIfIdle() {
		select {
		case <-time.After(checkInterval):
		case <-w.Link.Done():
			return nil
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// acquireIfIdle takes the worker's token for good, if the worker has been idle for idleTimeout.
func (w *worker) acquireIfIdle() bool {
	w.gateway.mu.Lock()
	defer w.gateway.mu.Unlock()
	if w.gateway.Now().Sub(w.usedAt) < idleTimeout {
		return false
	}
	select {
	case <-w.free:
		return true
	default:
		return false
	}
}

// release frees the worker for the next call, or stops it if it is tainted.
func (w *worker) release() {
	if w.tainted {
		w.stop()
		return
	}
	w.gateway.mu.Lock()
	defer w.gateway.mu.Unlock()
	w.usedAt = w.gateway.Now()
	w.free <- struct{}{}
}
