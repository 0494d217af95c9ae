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
	SetPaused(ctx context.Context, project string, paused bool, reason string) error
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

// Options are an Enforcer's settings and collaborators.
type Options struct {
	Limits config.Disk
	// Disks may be nil only if there are no limits.
	Disks     Disks
	Sandboxes Sandboxes
	Coalesce  func(protocol.Receipt)
	Log       *slog.Logger
	Now       func() time.Time
}

// Enforcer pauses the sandboxes of a project that is over a limit.
type Enforcer struct {
	Options
	// These semaphores bound the helpers that measure. Users' requests have their own, so that they cannot delay
	// enforcement.
	pollHelpers, userHelpers chan struct{}
	tasks                    sync.WaitGroup

	mu       sync.Mutex
	projects map[string]*usage
}

// New returns an Enforcer that polls nothing until Run is called.
func New(opts Options) *Enforcer {
	return &Enforcer{
		Options: opts, projects: map[string]*usage{},
		pollHelpers: make(chan struct{}, role.MaxHelpers/4), userHelpers: make(chan struct{}, role.MaxHelpers/8),
	}
}

// usageOf returns a project's usage, which it creates if necessary. The caller must hold e.mu.
func (e *Enforcer) usageOf(p store.Project) *usage {
	if e.projects[p.ID] == nil {
		e.projects[p.ID] = newUsage(p, e.Limits, e.Now())
	}
	return e.projects[p.ID]
}

// Forget drops what is known of a project that has been removed.
func (e *Enforcer) Forget(project string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.projects, project)
}

// Run enforces the limits until ctx ends. Sandboxes that are paused at that moment stay paused.
func (e *Enforcer) Run(ctx context.Context) {
	defer e.tasks.Wait()
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			timer.Reset(e.poll(ctx))
		case <-ctx.Done():
			return
		}
	}
}

// poll reads the disks and updates every project that has a sandbox. It returns the time until the next poll.
func (e *Enforcer) poll(ctx context.Context) time.Duration {
	states := e.Sandboxes.InUse()
	disks := e.readDisks(ctx, states)
	e.mu.Lock()
	defer e.mu.Unlock()
	now, wait := e.Now(), interval
	for id, state := range states {
		u := e.usageOf(state.Project)
		u.update(state, disks[id], now)
		e.startTasks(ctx, u, state, now)
		if !u.pauseFailing && (state.Running || u.breach == "" || u.breach == protocol.BreachUnmeasured) {
			wait = min(wait, u.pollDelay())
		}
	}
	return wait
}

// startTasks starts, in the background, any measurement, CPU sample, pause or resume that a project needs.
// The caller must hold e.mu.
func (e *Enforcer) startTasks(ctx context.Context, u *usage, state ProjectState, now time.Time) {
	if u.measurementDue(now) {
		if u.measureErr == nil {
			u.cpu.spent = 0
		}
		u.waitingSince = now
		e.tasks.Go(func() { e.remeasure(ctx, u) })
	}
	nearlyFull := u.fillsWithin(sampleLead)
	if !state.Running {
		u.cpu.discardSample()
	} else if (nearlyFull || u.awaitingMeasurement()) && u.cpu.sampleDue(now, nearlyFull) {
		u.cpu.sampling = true
		e.tasks.Go(func() { e.sampleCPU(ctx, u) })
	}
	if (u.breach != "" || state.Paused) && u.enforceMu.TryLock() {
		e.tasks.Go(func() {
			defer u.enforceMu.Unlock()
			_ = e.enforce(ctx, u)
		})
	}
}

func (e *Enforcer) sampleCPU(ctx context.Context, u *usage) {
	total, known := e.Sandboxes.CPUTime(ctx, u.project.ID)
	e.mu.Lock()
	defer e.mu.Unlock()
	u.cpu.addSample(total, known, e.Now())
}

// readDisks returns each project's disks, by project id. A project has none if they could not be read.
func (e *Enforcer) readDisks(ctx context.Context, states map[string]ProjectState) map[string][]workspace.Disk {
	if !e.Limits.Limited() {
		return nil
	}
	byProject, byGroup := map[string][]workspace.Disk{}, map[string][]workspace.Disk{}
	for id, state := range states {
		group := e.Disks.Group(state.Project.Workspace)
		if _, asked := byGroup[group]; !asked {
			byGroup[group], _ = e.Disks.Space(ctx, group) // After an error the project is measured regularly instead.
		}
		byProject[id] = byGroup[group]
	}
	return byProject
}

func (e *Enforcer) remeasure(ctx context.Context, u *usage) {
	_, err := e.measure(ctx, u, e.pollHelpers, "", "")
	e.mu.Lock()
	u.waitingSince = time.Time{}
	if err != nil && ctx.Err() == nil {
		if u.measureErr == nil {
			e.Log.Warn("a project cannot be measured", "project", u.project.ID, "error", err)
		}
		u.measureErr, u.notBefore = err, e.Now().Add(retryDelay)
	}
	u.updateBreach(e.Now(), false)
	e.mu.Unlock()
	u.enforceMu.Lock()
	defer u.enforceMu.Unlock()
	_ = e.enforce(ctx, u)
}

// measure measures a project, after deleting a path if one is given.
func (e *Enforcer) measure(ctx context.Context, u *usage, helpers chan struct{}, deletePath, folder string) (m link.Measured, err error) {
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
	e.mu.Lock()
	growthBefore, pause := u.growthBound, u.earlyPause
	if pause != nil && !pause.inEffect {
		pause = nil
	}
	e.mu.Unlock()
	openDeleted := e.Sandboxes.OpenDeleted(ctx, u.project.ID)
	e.mu.Lock()
	paused := u.paused || u.breach != ""
	e.mu.Unlock()
	if m, err = e.Sandboxes.Measure(ctx, u.project, deletePath, folder); err != nil {
		return m, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	u.recordMeasurement(m, openDeleted, growthBefore, paused, e.Now())
	u.reviewEarlyPause(pause, e.Now())
	return m, nil
}

// pauseReasons are the reasons in the receipts of pauses.
var pauseReasons = map[protocol.Breach]string{
	protocol.BreachAllowance:  "the project is over its allowance",
	protocol.BreachReserve:    "the project's disk is short of free space",
	protocol.BreachUnmeasured: "the project is waiting to be measured",
}

// enforce pauses the project's sandboxes if it has a breach, and otherwise resumes them. The caller must hold u.enforceMu.
func (e *Enforcer) enforce(ctx context.Context, u *usage) error {
	e.mu.Lock()
	breach, why, before, breachBefore := u.breach, u.explain(u.breach), u.shownReason, u.shownBreach
	if breach == protocol.BreachUnmeasured && before == "" && e.Now().Sub(u.breachSince) < silentPause {
		why = ""
	}
	u.everPaused = u.everPaused || breach != ""
	e.mu.Unlock()
	err := e.Sandboxes.SetPaused(ctx, u.project.ID, breach != "", why)
	if err != nil && breach != "" {
		e.Sandboxes.SuspendPrograms(u.project.ID)
	}
	e.mu.Lock()
	if err != nil && !u.pauseFailing {
		e.Log.Error("sandboxes could not be paused or resumed; trying again", "project", u.project.ID, "error", err)
	}
	u.pauseFailing = err != nil
	if err == nil {
		u.shownReason, u.shownBreach, u.paused = why, breach, breach != ""
	}
	e.mu.Unlock()
	receipt := protocol.Receipt{User: u.project.User, Verdict: audit.Event, Detail: map[string]string{"project": u.project.ID}}
	switch {
	case err != nil:
		return protocol.Errorf(protocol.CodeUnavailable, "the sandbox could not be paused or resumed: %v", err)
	// A pause for a measurement may turn into a pause for a limit. That gets a receipt too, which alerts depend on.
	case why != "" && (before == "" || breach != breachBefore):
		receipt.Action, receipt.Reason = "disk.pause", pauseReasons[breach]
		if breach != protocol.BreachUnmeasured {
			receipt.Detail["breach"] = string(breach)
		}
		e.Coalesce(receipt)
	case before != "" && why == "":
		receipt.Action, receipt.Reason = "disk.resume", "the project is within its limits"
		e.Coalesce(receipt)
	}
	return nil
}
