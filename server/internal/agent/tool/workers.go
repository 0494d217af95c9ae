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
	// maxUserWorkers leaves some of role.MaxWorkers to others.
	maxUserWorkers = 8
	// A worker is removed once it has rested for idleTime. It is looked at each lookInterval.
	idleTime     = 10 * time.Minute
	lookInterval = time.Second
)

// Launcher starts workers.
type Launcher interface {
	Launch(context.Context, sandbox.Request) (*sandbox.Instance, error)
}

// Workspaces holds off a restore while a tool writes to a project.
type Workspaces interface {
	LockForTool(projectID string) (unlock func())
}

// isRunning reports whether a session, or with "" any session of the project, is neither stopped nor paused over its disk.
func (g *Gateway) isRunning(projectID, sessionID string) bool {
	return slices.ContainsFunc(g.Sessions.Active(projectID), func(a session.Active) bool {
		return (sessionID == "" || a.ID == sessionID) && a.View().Session.State != protocol.StatePaused
	})
}

// Egress lets a worker reach some hosts, for one call.
type Egress interface {
	AllowHosts(ctx context.Context, who identity.Caller, tool string, hosts []string) (takeBack func())
}

var roles = map[pack.Access]role.Role{pack.AccessNone: role.Worker, pack.AccessRead: role.ReadingWorker, pack.AccessWrite: role.WritingWorker}

// worker serves one project, one state of one pack, and one level of access.
type worker struct {
	gateway *Gateway
	project store.Project
	pack    *pack.Pack
	access  pack.Access

	// These are set before its first turn is given.
	*sandbox.Instance
	egress Egress
	// turn holds a token while it is free. Whoever takes that owns spent.
	turn  chan struct{}
	spent bool
	// retire ends it, and gone is closed when it has ended. failure says why it never started.
	retire  context.CancelFunc
	gone    chan struct{}
	failure error
	// usedAt is guarded by the gateway's mu.
	usedAt time.Time
}

var errInactive = errors.New("the session is stopped or paused, and tools run only for one that is running")

// takeWorker returns the call's worker once that is free, and reports whether it had to wait.
func (c *call) takeWorker() (w *worker, waited bool, err error) {
	for ; ; waited = true {
		if !c.isRunning(c.by.Project.ID, c.by.Session) {
			return nil, waited, errInactive
		} else if w, err = c.findWorker(); err != nil {
			return nil, waited, err
		}
		taken, late := w.take()
		switch {
		case taken && w.serves(c) && !closed(w.Link.Done()):
			return w, waited || late, nil
		case taken:
			w.retire()
			<-w.gone
		case w.failure != nil && w.serves(c):
			return nil, true, w.failure
		}
	}
}

// take waits for the worker's turn, or for its end. Late says that the turn was not to be had at once.
func (w *worker) take() (taken, late bool) {
	select {
	case <-w.turn:
		return true, false
	default:
	}
	select {
	case <-w.turn:
		return true, true
	case <-w.gone:
		return false, true
	}
}

func (w *worker) serves(c *call) bool {
	return w.project.ID == c.by.Project.ID && w.pack.Digest == c.pack.Digest && w.access == c.tool.Project
}

// findWorker returns the call's own worker or, if there is no room for that, another that is to make way.
func (c *call) findWorker() (*worker, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, errors.New("the server is shutting down")
	} else if at := slices.IndexFunc(c.workers, func(w *worker) bool { return w.serves(c) }); at >= 0 {
		return c.workers[at], nil
	}
	rivals := slices.DeleteFunc(slices.Clone(c.workers), func(w *worker) bool { return w.project.User != c.by.Project.User })
	if len(rivals) < maxUserWorkers {
		if rivals = slices.Clone(c.workers); len(rivals) < role.MaxWorkers {
			return c.addWorker(), nil
		}
	}
	if rivals = slices.DeleteFunc(rivals, func(w *worker) bool { return len(w.turn) == 0 }); len(rivals) == 0 {
		return nil, fmt.Errorf("every worker is busy, of %d for a user and %d in all: try again when one has finished", maxUserWorkers, role.MaxWorkers)
	}
	return slices.MinFunc(rivals, func(a, b *worker) int { return a.usedAt.Compare(b.usedAt) }), nil
}

// addWorker needs the gateway's mu.
func (c *call) addWorker() *worker {
	g := c.Gateway
	w := &worker{gateway: g, project: c.by.Project, pack: c.pack, access: c.tool.Project, turn: make(chan struct{}, 1), gone: make(chan struct{}), usedAt: g.Now()}
	var ctx context.Context
	ctx, w.retire = context.WithCancel(g.ctx)
	g.workers = append(g.workers, w)
	g.tasks.Go(func() {
		defer w.retire()
		w.failure = w.live(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.workers = slices.DeleteFunc(g.workers, func(other *worker) bool { return other == w })
		close(w.gone)
	})
	return w
}

// live starts the worker, and keeps it until it is retired, idle, broken, or its project has stopped.
func (w *worker) live(ctx context.Context) (err error) {
	g := w.gateway
	if w.Instance, err = g.Launcher.Launch(ctx, sandbox.Request{Role: roles[w.access], Project: w.project}); err != nil {
		return err
	}
	defer w.Remove()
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
	w.turn <- struct{}{}
	for g.isRunning(w.project.ID, "") && !w.takeIfIdle() {
		select {
		case <-time.After(lookInterval):
		case <-w.Link.Done():
			return nil
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// takeIfIdle takes the turn for good, if the worker has rested long enough.
func (w *worker) takeIfIdle() bool {
	w.gateway.mu.Lock()
	defer w.gateway.mu.Unlock()
	if w.gateway.Now().Sub(w.usedAt) < idleTime {
		return false
	}
	select {
	case <-w.turn:
		return true
	default:
		return false
	}
}

func (w *worker) release() {
	if w.spent {
		w.retire()
		return
	}
	w.gateway.mu.Lock()
	defer w.gateway.mu.Unlock()
	w.usedAt = w.gateway.Now()
	w.turn <- struct{}{}
}
