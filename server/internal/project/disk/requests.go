package disk

import (
	"context"
	"path"

	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// refresh returns a project's usage after a new reading of its disks.
func (e *Enforcer) refresh(ctx context.Context, p store.Project) *usage {
	var disks []workspace.Disk
	if e.Disks != nil {
		disks, _ = e.Disks.Space(ctx, e.Disks.Group(p.Workspace)) // If the runtime is down, the next call that needs it reports that.
	}
	_, inUse := e.Sandboxes.InUse()[p.ID]
	e.mu.Lock()
	defer e.mu.Unlock()
	u := e.usageOf(p)
	u.growthBound += u.recordDisks(disks)
	if !inUse {
		u.earlyPause, u.cpu = nil, cpuActivity{} // Whatever was writing has ended.
	}
	return u
}

// Admit refuses to let a project's sandboxes start or resume while the project is over a limit. Otherwise it resumes those
// that are paused.
func (e *Enforcer) Admit(ctx context.Context, p store.Project) error {
	u := e.refresh(ctx, p)
	e.mu.Lock()
	mayHaveBreach := u.breach != "" || u.currentBreach(e.Now()) != ""
	needsMeasuring := u.measured || u.breach != ""
	e.mu.Unlock()
	if !mayHaveBreach {
		return nil
	}
	if needsMeasuring {
		if _, err := e.measure(ctx, u, e.userHelpers, "", ""); err != nil {
			return err
		}
	}
	u.enforceMu.Lock()
	defer u.enforceMu.Unlock()
	e.mu.Lock()
	u.updateBreach(e.Now(), true)
	why := u.explain(u.breach)
	e.mu.Unlock()
	if why != "" {
		return protocol.Errorf(protocol.CodeDiskFull, "%s", why)
	}
	return e.enforce(ctx, u)
}

// WhilePaused runs work while the project's sandboxes are paused. It then resumes them, unless the project is over a limit.
func (e *Enforcer) WhilePaused(p store.Project, work func() error) error {
	ctx := context.Background() // Nothing may cancel the resume.
	e.mu.Lock()
	u := e.usageOf(p)
	e.mu.Unlock()
	u.enforceMu.Lock()
	defer u.enforceMu.Unlock()
	// If resuming fails, the next poll tries again.
	defer func() { _ = e.enforce(ctx, u) }()
	e.mu.Lock()
	u.paused, u.everPaused = true, true
	reason := u.shownReason
	e.mu.Unlock()
	if err := e.Sandboxes.SetPaused(ctx, p.ID, true, reason); err != nil {
		return protocol.Errorf(protocol.CodeUnavailable, "nothing was changed, because a sandbox could not be paused: %v", err)
	}
	return work()
}

// Use measures a project now, and lists the largest entries of one folder.
func (e *Enforcer) Use(ctx context.Context, p store.Project, folder string) (protocol.DiskUse, error) {
	return e.report(ctx, p, "", folder)
}

// Delete deletes a file or a folder, and then reports as Use does on its parent folder.
func (e *Enforcer) Delete(ctx context.Context, p store.Project, target string) (protocol.DiskUse, error) {
	if target == "" {
		return protocol.DiskUse{}, protocol.Errorf(protocol.CodeInvalid, `"path" must name what to delete, such as /workspace/build`)
	}
	return e.report(ctx, p, target, path.Dir(path.Clean(target)))
}

func (e *Enforcer) report(ctx context.Context, p store.Project, deletePath, folder string) (protocol.DiskUse, error) {
	m, err := e.measure(ctx, e.refresh(ctx, p), e.userHelpers, deletePath, folder)
	if err != nil {
		return protocol.DiskUse{}, err
	}
	u := e.refresh(ctx, p)
	e.mu.Lock()
	defer e.mu.Unlock()
	breach := u.currentBreach(e.Now())
	return protocol.DiskUse{
		Used: u.used, Held: u.openDeleted, Allowance: int64(e.Limits.Allowance), Reserve: u.room.Reserve, Free: u.room.Free,
		Breach: breach, Message: u.explain(breach), Entries: m.Entries, More: m.More,
	}, nil
}
