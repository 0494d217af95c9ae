// Package disk keeps each project within its disk allowance, and keeps a reserve of free space on the host.
// It pauses the sandboxes of a project that is over a limit.
//
// Bind mounts have no quota, and measuring a project means walking all its files. But the growth of a disk's
// used space is cheap to poll, and is an upper bound on the growth of any project on that disk. So a project
// is measured only when that bound nears what the project may still write.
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
	// interval is the usual time between two polls of the disks. It is busyInterval while a disk is filling, and as little
	// as minInterval when free space is short.
	interval     = 250 * time.Millisecond
	busyInterval = 50 * time.Millisecond
	minInterval  = 10 * time.Millisecond
	// measureTimeout bounds a deletion and a measurement together.
	measureTimeout = 10 * time.Minute
)

// ProjectState describes a project that has at least one sandbox.
type ProjectState struct {
	Project store.Project
	// Paused says that some sandbox may be paused, and Running that some sandbox may be running. Both can be true.
	Paused, Running bool
}

// Sandboxes is what an Enforcer measures and pauses.
type Sandboxes interface {
	// InUse returns the projects that have a sandbox, by id.
	InUse() map[string]ProjectState
	// SetPaused pauses or resumes a project's sandboxes. The user sees the pause only if there is a reason.
	SetPaused(project string, paused bool, reason string) error
	// SuspendPrograms stops a project's programs for a few seconds. It is the fallback when a pause fails.
	SuspendPrograms(project string)
	// Measure deletes deletePath, unless it is empty, then measures the project and lists one of its folders.
	Measure(ctx context.Context, p store.Project, deletePath, folder string) (link.Measured, error)
	// OpenDeleted returns the size of the project's deleted files that programs still have open.
	OpenDeleted(ctx context.Context, project string) int64
	// CPUTime returns the processor time of the project's sandboxes within 2 seconds, or reports false.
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
	// Disks may be nil only if there are no limits.
	Disks     Disks
	Sandboxes Sandboxes
	Fold      func(protocol.Receipt)
	Log       *slog.Logger
	Now       func() time.Time
}

// Warden pauses the sandboxes of a project that is over a limit.
type Warden struct {
	Options
	// These semaphores bound the helpers that measure. Users' requests have their own, so that they cannot delay
	// enforcement.
	pollHelpers, userHelpers chan struct{}
	tasks                    sync.WaitGroup

	mu       sync.Mutex
	projects map[string]*usage
}

// New returns a Warden that polls nothing until Run is called.
func New(opts Options) *Warden {
	return &Warden{
		Options: opts, projects: map[string]*usage{},
		pollHelpers: make(chan struct{}, role.MaxHelpers/4), userHelpers: make(chan struct{}, role.MaxHelpers/8),
	}
}

// usageOf returns a project's usage, which it creates if necessary. The caller must hold w.mu.
func (w *Warden) usageOf(p store.Project) *usage {
	if w.projects[p.ID] == nil {
		w.projects[p.ID] = newUsage(p, w.Limits, w.Now())
	}
	return w.projects[p.ID]
}

// Forget drops what is known of a project that has been removed.
func (w *Warden) Forget(project string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.projects, project)
}

// Run enforces the limits until ctx ends. Sandboxes that are paused at that moment stay paused.
func (w *Warden) Run(ctx context.Context) {
	defer w.tasks.Wait()
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			timer.Reset(w.poll(ctx))
		case <-ctx.Done():
			return
		}
	}
}

// poll reads the disks and updates every project that has a sandbox. It returns the time until the next poll.
func (w *Warden) poll(ctx context.Context) time.Duration {
	states := w.Sandboxes.InUse()
	disks := w.readDisks(ctx, states)
	w.mu.Lock()
	defer w.mu.Unlock()
	now, wait := w.Now(), interval
	for id, state := range states {
		u := w.usageOf(state.Project)
		u.update(state, disks[id], now)
		w.startTasks(ctx, u, state, now)
		if !u.pauseFailing && (state.Running || u.breach == "" || u.breach == protocol.BreachUnmeasured) {
			wait = min(wait, u.pollDelay())
		}
	}
	return wait
}

// startTasks starts, in the background, any measurement, CPU sample, pause or resume that a project needs.
// The caller must hold w.mu.
func (w *Warden) startTasks(ctx context.Context, u *usage, state ProjectState, now time.Time) {
	if u.measurementDue(now) {
		if u.measureErr == nil {
			u.cpu.spent = 0
		}
		u.waitingSince = now
		w.tasks.Go(func() { w.remeasure(ctx, u) })
	}
	nearlyFull := u.fillsWithin(sampleLead)
	if !state.Running {
		u.cpu.discardSample()
	} else if (nearlyFull || u.awaitingMeasurement()) && u.cpu.sampleDue(now, nearlyFull) {
		u.cpu.sampling = true
		w.tasks.Go(func() { w.sampleCPU(ctx, u) })
	}
	if (u.breach != "" || state.Paused) && u.enforceMu.TryLock() {
		w.tasks.Go(func() {
			defer u.enforceMu.Unlock()
			_ = w.enforce(u)
		})
	}
}

func (w *Warden) sampleCPU(ctx context.Context, u *usage) {
	total, known := w.Sandboxes.CPUTime(ctx, u.project.ID)
	w.mu.Lock()
	defer w.mu.Unlock()
	u.cpu.addSample(total, known, w.Now())
}

// readDisks returns each project's disks, by project id. A project has none if they could not be read.
func (w *Warden) readDisks(ctx context.Context, states map[string]ProjectState) map[string][]workspace.Disk {
	if !w.Limits.Limited() {
		return nil
	}
	byProject, byGroup := map[string][]workspace.Disk{}, map[string][]workspace.Disk{}
	for id, state := range states {
		group := w.Disks.Group(state.Project.Workspace)
		if _, asked := byGroup[group]; !asked {
			byGroup[group], _ = w.Disks.Space(ctx, group) // After an error the project is measured regularly instead.
		}
		byProject[id] = byGroup[group]
	}
	return byProject
}

func (w *Warden) remeasure(ctx context.Context, u *usage) {
	_, err := w.measure(ctx, u, w.pollHelpers, "", "")
	w.mu.Lock()
	u.waitingSince = time.Time{}
	if err != nil && ctx.Err() == nil {
		if u.measureErr == nil {
			w.Log.Warn("a project cannot be measured", "project", u.project.ID, "error", err)
		}
		u.measureErr, u.notBefore = err, w.Now().Add(retryDelay)
	}
	u.updateBreach(w.Now(), false)
	w.mu.Unlock()
	u.enforceMu.Lock()
	defer u.enforceMu.Unlock()
	_ = w.enforce(u)
}

// measure measures a project, after deleting a path if one is given.
func (w *Warden) measure(ctx context.Context, u *usage, helpers chan struct{}, deletePath, folder string) (m link.Measured, err error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	for _, slots := range []chan struct{}{u.measureLock, helpers} {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return m, ctx.Err()
		}
	}
	w.mu.Lock()
	growthBefore, pause := u.growthBound, u.earlyPause
	if pause != nil && !pause.inEffect {
		pause = nil
	}
	w.mu.Unlock()
	openDeleted := w.Sandboxes.OpenDeleted(ctx, u.project.ID)
	w.mu.Lock()
	paused := u.paused || u.breach != ""
	w.mu.Unlock()
	if m, err = w.Sandboxes.Measure(ctx, u.project, deletePath, folder); err != nil {
		return m, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	u.recordMeasurement(m, openDeleted, growthBefore, paused, w.Now())
	u.reviewEarlyPause(pause, w.Now())
	return m, nil
}

// pauseReasons are the reasons in the receipts of pauses.
var pauseReasons = map[protocol.Breach]string{
	protocol.BreachAllowance:  "the project is over its allowance",
	protocol.BreachReserve:    "the project's disk is short of free space",
	protocol.BreachUnmeasured: "the project is waiting to be measured",
}

// enforce pauses the project's sandboxes if it has a breach, and otherwise resumes them. The caller must hold u.enforceMu.
func (w *Warden) enforce(u *usage) error {
	w.mu.Lock()
	breach, why, before := u.breach, u.explain(u.breach), u.shownReason
	if breach == protocol.BreachUnmeasured && before == "" && w.Now().Sub(u.breachSince) < silentPause {
		why = ""
	}
	u.everPaused = u.everPaused || breach != ""
	w.mu.Unlock()
	err := w.Sandboxes.SetPaused(u.project.ID, breach != "", why)
	if err != nil && breach != "" {
		w.Sandboxes.SuspendPrograms(u.project.ID)
	}
	w.mu.Lock()
	if err != nil && !u.pauseFailing {
		w.Log.Error("sandboxes could not be paused or resumed; trying again", "project", u.project.ID, "error", err)
	}
	u.pauseFailing = err != nil
	if err == nil {
		u.shownReason, u.paused = why, breach != ""
	}
	w.mu.Unlock()
	receipt := protocol.Receipt{User: u.project.User, Verdict: audit.Event, Detail: map[string]string{"project": u.project.ID}}
	switch {
	case err != nil:
		return protocol.Errorf(protocol.CodeUnavailable, "the sandbox could not be paused or resumed: %v", err)
	case before == "" && why != "":
		receipt.Action, receipt.Reason = "disk.pause", pauseReasons[breach]
		if breach != protocol.BreachUnmeasured {
			receipt.Detail["breach"] = string(breach)
		}
		w.Fold(receipt)
	case before != "" && why == "":
		receipt.Action, receipt.Reason = "disk.resume", "the project is within its limits"
		w.Fold(receipt)
	}
	return nil
}
