// Package disk keeps each project within its allowance, and free space on the host.
//
// Bind mounts have no quota, and walking a project is costly. But no project can have
// grown by more than its disk has filled, which is cheap to watch. So a project is
// measured only when that growth nears its headroom.
package disk

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// interval is the time between two looks at the disks. It is busyInterval while one
	// is filling, and down to leastInterval where there is little room.
	interval      = 250 * time.Millisecond
	busyInterval  = 50 * time.Millisecond
	leastInterval = 10 * time.Millisecond
	// measureTimeout bounds a deletion and a measurement together.
	measureTimeout = 10 * time.Minute
)

// Tenant is a project that has a sandbox.
type Tenant struct {
	Project store.Project
	// Frozen says that one of them may be paused, and Running that one may not be.
	Frozen, Running bool
}

// Sandboxes is what a Warden measures and pauses.
type Sandboxes interface {
	InUse() map[string]Tenant
	Freeze(project string, frozen bool, why string) error
	// Halt stands in for a Freeze that failed, for a few seconds.
	Halt(project string)
	Measure(ctx context.Context, p store.Project, purge, folder string) (link.Measured, error)
	Held(ctx context.Context, project string) int64
	// CPUTime answers within 2 seconds, or reports false.
	CPUTime(ctx context.Context, project string) (total time.Duration, known bool)
}

// Disks says how full the disks are that hold a workspace and its project's home.
type Disks interface {
	// Group returns the same key for workspaces that are known to share their disks.
	Group(store.WorkspaceRef) string
	Space(ctx context.Context, group string) ([]workspace.Disk, error)
}

// Options are a Warden's settings and collaborators.
type Options struct {
	Limits config.Disk
	// Disks may be nil only with no limits.
	Disks     Disks
	Sandboxes Sandboxes
	Fold      func(protocol.Receipt)
	Log       *slog.Logger
	Now       func() time.Time
}

// Warden pauses the sandboxes of a project that is over a limit.
type Warden struct {
	Options
	// Users' requests have helpers of their own, so that they cannot hold up the watch.
	watchHelpers, userHelpers chan struct{}
	tasks                     sync.WaitGroup

	mu       sync.Mutex
	accounts map[string]*account
}

// New returns a Warden that does nothing until it runs.
func New(opts Options) *Warden {
	return &Warden{
		Options: opts, accounts: map[string]*account{},
		watchHelpers: make(chan struct{}, role.MaxHelpers/4), userHelpers: make(chan struct{}, role.MaxHelpers/8),
	}
}

// account needs w.mu.
func (w *Warden) account(p store.Project) *account {
	if w.accounts[p.ID] == nil {
		w.accounts[p.ID] = newAccount(p, w.Limits, w.Now())
	}
	return w.accounts[p.ID]
}

// Forget drops what is known of a project that has been removed.
func (w *Warden) Forget(project string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.accounts, project)
}

// Run watches until ctx ends. Sandboxes that are paused then stay so.
func (w *Warden) Run(ctx context.Context) {
	defer w.tasks.Wait()
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			timer.Reset(w.look(ctx))
		case <-ctx.Done():
			return
		}
	}
}

// look returns how long to wait for the next.
func (w *Warden) look(ctx context.Context) time.Duration {
	tenants := w.Sandboxes.InUse()
	disks := w.read(ctx, tenants)
	w.mu.Lock()
	defer w.mu.Unlock()
	now, wait := w.Now(), interval
	for id, tenant := range tenants {
		a := w.account(tenant.Project)
		if tenant.Frozen && !a.everFrozen && !a.known && a.breach == "" {
			a.hidden = true // An earlier server paused it.
		}
		a.blind = len(disks[id]) == 0
		if grown := a.see(disks[id]); a.breach == "" || tenant.Running || a.brake != nil && !a.brake.stopped {
			a.grown += grown
		}
		if !a.blind {
			a.steer(tenant.Running, now)
		}
		a.judge(now, false)
		if a.due(now) {
			if a.failure == nil {
				a.cpu.spent = 0
			}
			a.waitingSince = now
			w.tasks.Go(func() { w.remeasure(ctx, a) })
		}
		if nearing := a.fillsWithin(warning); !tenant.Running {
			a.cpu.interrupt()
		} else if (nearing || a.inDoubt()) && a.cpu.due(now, nearing) {
			a.cpu.asking = true
			w.tasks.Go(func() { w.sample(ctx, a) })
		}
		if (a.breach != "" || tenant.Frozen) && a.enforcing.TryLock() {
			w.tasks.Go(func() {
				defer a.enforcing.Unlock()
				_ = w.enforce(a)
			})
		}
		if !a.failing && (tenant.Running || a.breach == "" || a.breach == protocol.BreachUnmeasured) {
			wait = min(wait, a.nextLook())
		}
	}
	return wait
}

func (w *Warden) sample(ctx context.Context, a *account) {
	total, known := w.Sandboxes.CPUTime(ctx, a.project.ID)
	w.mu.Lock()
	defer w.mu.Unlock()
	a.cpu.note(total, known, w.Now())
}

// read returns the disks of each project, or none if they cannot be seen.
func (w *Warden) read(ctx context.Context, tenants map[string]Tenant) map[string][]workspace.Disk {
	if !w.Limits.Limited() {
		return nil
	}
	byProject, byFolder := map[string][]workspace.Disk{}, map[string][]workspace.Disk{}
	for id, tenant := range tenants {
		folder := w.Disks.Group(tenant.Project.Workspace)
		if _, asked := byFolder[folder]; !asked {
			byFolder[folder], _ = w.Disks.Space(ctx, folder) // Without them the project is measured often.
		}
		byProject[id] = byFolder[folder]
	}
	return byProject
}

func (w *Warden) remeasure(ctx context.Context, a *account) {
	_, err := w.measure(ctx, a, w.watchHelpers, "", "")
	w.mu.Lock()
	if a.waitingSince = (time.Time{}); err != nil && ctx.Err() == nil {
		if a.failure == nil {
			w.Log.Warn("a project cannot be measured", "project", a.project.ID, "error", err)
		}
		a.failure, a.notBefore = err, w.Now().Add(retry)
	}
	a.judge(w.Now(), false)
	w.mu.Unlock()
	a.enforcing.Lock()
	defer a.enforcing.Unlock()
	_ = w.enforce(a)
}

// measure measures a project, after deleting a path if one is given.
func (w *Warden) measure(ctx context.Context, a *account, helpers chan struct{}, purge, folder string) (m link.Measured, err error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	for _, slots := range []chan struct{}{a.turn, helpers} {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return m, ctx.Err()
		}
	}
	w.mu.Lock()
	grown, braked := a.grown, a.brake
	if braked != nil && !braked.stopped {
		braked = nil
	}
	w.mu.Unlock()
	held := w.Sandboxes.Held(ctx, a.project.ID)
	w.mu.Lock()
	paused := a.frozen || a.breach != ""
	w.mu.Unlock()
	if m, err = w.Sandboxes.Measure(ctx, a.project, purge, folder); err != nil {
		return m, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	a.measured(m, held, grown, paused, w.Now())
	a.blame(braked, w.Now())
	return m, nil
}

// pauseReasons are for receipts. Only one of them finds fault with the project.
var pauseReasons = map[protocol.Breach]string{
	protocol.BreachAllowance:  "the project is over its allowance",
	protocol.BreachReserve:    "the project's disk is short of free space",
	protocol.BreachUnmeasured: "the project is waiting to be measured",
}

// enforce makes the sandboxes match the account. It needs a.enforcing.
func (w *Warden) enforce(a *account) error {
	w.mu.Lock()
	breach, why, before := a.breach, a.why(a.breach), a.told
	if breach == protocol.BreachUnmeasured && before == "" && w.Now().Sub(a.since) < brief {
		why = ""
	}
	a.everFrozen = a.everFrozen || breach != ""
	w.mu.Unlock()
	err := w.Sandboxes.Freeze(a.project.ID, breach != "", why)
	if err != nil && breach != "" {
		w.Sandboxes.Halt(a.project.ID)
	}
	w.mu.Lock()
	if err != nil && !a.failing {
		w.Log.Error("sandboxes could not be paused or resumed; trying again", "project", a.project.ID, "error", err)
	}
	if a.failing = err != nil; err == nil {
		a.told, a.frozen = why, breach != ""
	}
	w.mu.Unlock()
	receipt := protocol.Receipt{User: a.project.User, Verdict: audit.Event, Detail: map[string]string{"project": a.project.ID}}
	switch {
	case err != nil:
		return protocol.Errorf(protocol.CodeUnavailable, "the sandbox could not be paused or resumed: %v", err)
	case before == "" && why != "":
		if receipt.Action, receipt.Reason = "disk.pause", pauseReasons[breach]; breach != protocol.BreachUnmeasured {
			receipt.Detail["breach"] = string(breach)
		}
		w.Fold(receipt)
	case before != "" && why == "":
		receipt.Action, receipt.Reason = "disk.resume", "the project is within its limits"
		w.Fold(receipt)
	}
	return nil
}
