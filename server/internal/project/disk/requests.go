package disk

import (
	"context"
	"path"

	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// refresh returns a project's usage after a new reading of its disks.
func (w *Warden) refresh(ctx context.Context, p store.Project) *usage {
	var disks []workspace.Disk
	if w.Disks != nil {
		disks, _ = w.Disks.Space(ctx, w.Disks.Group(p.Workspace)) // If the runtime is down, the next call that needs it reports that.
	}
	_, inUse := w.Sandboxes.InUse()[p.ID]
	w.mu.Lock()
	defer w.mu.Unlock()
	u := w.usageOf(p)
	u.growthBound += u.recordDisks(disks)
	if !inUse {
		u.earlyPause, u.cpu = nil, cpuActivity{} // Whatever was writing has ended.
	}
	return u
}

// Admit refuses to let a project's sandboxes start or resume while the project is over a limit. Otherwise it resumes those
// that are paused.
func (w *Warden) Admit(ctx context.Context, p store.Project) error {
	u := w.refresh(ctx, p)
	w.mu.Lock()
	mayHaveBreach := u.breach != "" || u.currentBreach(w.Now()) != ""
	needsMeasuring := u.measured || u.breach != ""
	w.mu.Unlock()
	if !mayHaveBreach {
		return nil
	}
	if needsMeasuring {
		if _, err := w.measure(ctx, u, w.userHelpers, "", ""); err != nil {
			return err
		}
	}
	u.enforceMu.Lock()
	defer u.enforceMu.Unlock()
	w.mu.Lock()
	u.updateBreach(w.Now(), true)
	why := u.explain(u.breach)
	w.mu.Unlock()
	if why != "" {
		return protocol.Errorf(protocol.CodeDiskFull, "%s", why)
	}
	return w.enforce(u)
}

// Hold runs work while the project's sandboxes are paused. It then resumes them, unless the project is over a limit.
func (w *Warden) Hold(p store.Project, work func() error) error {
	w.mu.Lock()
	u := w.usageOf(p)
	w.mu.Unlock()
	u.enforceMu.Lock()
	defer u.enforceMu.Unlock()
	// If resuming fails, the next poll tries again.
	defer func() { _ = w.enforce(u) }()
	w.mu.Lock()
	u.paused, u.everPaused = true, true
	reason := u.shownReason
	w.mu.Unlock()
	if err := w.Sandboxes.SetPaused(p.ID, true, reason); err != nil {
		return protocol.Errorf(protocol.CodeUnavailable, "nothing was changed, because a sandbox could not be paused: %v", err)
	}
	return work()
}

// Use measures a project now, and lists the largest entries of one folder.
func (w *Warden) Use(ctx context.Context, p store.Project, folder string) (protocol.DiskUse, error) {
	return w.report(ctx, p, "", folder)
}

// Delete deletes a file or a folder, and then reports as Use does on its parent folder.
func (w *Warden) Delete(ctx context.Context, p store.Project, target string) (protocol.DiskUse, error) {
	if target == "" {
		return protocol.DiskUse{}, protocol.Errorf(protocol.CodeInvalid, `"path" must name what to delete, such as /workspace/build`)
	}
	return w.report(ctx, p, target, path.Dir(path.Clean(target)))
}

func (w *Warden) report(ctx context.Context, p store.Project, deletePath, folder string) (protocol.DiskUse, error) {
	m, err := w.measure(ctx, w.refresh(ctx, p), w.userHelpers, deletePath, folder)
	if err != nil {
		return protocol.DiskUse{}, err
	}
	u := w.refresh(ctx, p)
	w.mu.Lock()
	defer w.mu.Unlock()
	breach := u.currentBreach(w.Now())
	return protocol.DiskUse{
		Used: u.used, Held: u.openDeleted, Allowance: int64(w.Limits.Allowance), Reserve: u.room.Reserve, Free: u.room.Free,
		Breach: breach, Message: u.explain(breach), Entries: m.Entries, More: m.More,
	}, nil
}
