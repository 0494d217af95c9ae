package disk

import (
	"context"
	"path"

	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// current returns a project's account, with its free space as it is now.
func (w *Warden) current(ctx context.Context, p store.Project) *account {
	var disks []workspace.Disk
	if w.Disks != nil {
		disks, _ = w.Disks.Space(ctx, w.Disks.Group(p.Workspace)) // Whatever needs the proxy next says why.
	}
	_, inUse := w.Sandboxes.InUse()[p.ID]
	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.account(p)
	if a.grown += a.see(disks); !inUse {
		a.brake, a.cpu = nil, activity{} // Whatever was writing has ended.
	}
	return a
}

// Admit refuses to let a project's sandboxes start or go on while it is over a limit.
// Otherwise it resumes those that are paused.
func (w *Warden) Admit(ctx context.Context, p store.Project) error {
	a := w.current(ctx, p)
	w.mu.Lock()
	doubtful := a.breach != "" || a.verdict(w.Now()) != ""
	needsMeasuring := a.known || a.breach != ""
	w.mu.Unlock()
	if !doubtful {
		return nil
	} else if needsMeasuring {
		if _, err := w.measure(ctx, a, w.userHelpers, "", ""); err != nil {
			return err
		}
	}
	a.enforcing.Lock()
	defer a.enforcing.Unlock()
	w.mu.Lock()
	a.judge(w.Now(), true)
	why := a.why(a.breach)
	w.mu.Unlock()
	if why != "" {
		return protocol.Errorf(protocol.CodeDiskFull, "%s", why)
	}
	return w.enforce(a)
}

// Hold runs work while the project's sandboxes are paused. Those that were running then go on.
func (w *Warden) Hold(p store.Project, work func() error) error {
	w.mu.Lock()
	a := w.account(p)
	w.mu.Unlock()
	a.enforcing.Lock()
	defer a.enforcing.Unlock()
	// Should this fail, the watch tries again.
	defer func() { _ = w.enforce(a) }()
	w.mu.Lock()
	a.frozen, a.everFrozen = true, true
	told := a.told
	w.mu.Unlock()
	if err := w.Sandboxes.Freeze(p.ID, true, told); err != nil {
		return protocol.Errorf(protocol.CodeUnavailable, "nothing was changed, because a sandbox could not be paused: %v", err)
	}
	return work()
}

// Use measures a project now, and lists the largest entries of one folder.
func (w *Warden) Use(ctx context.Context, p store.Project, folder string) (protocol.DiskUse, error) {
	return w.report(ctx, p, "", folder)
}

// Delete deletes a file or a folder, and then reports on the folder that held it.
func (w *Warden) Delete(ctx context.Context, p store.Project, target string) (protocol.DiskUse, error) {
	if target == "" {
		return protocol.DiskUse{}, protocol.Errorf(protocol.CodeInvalid, `"path" must name what to delete, such as /workspace/build`)
	}
	return w.report(ctx, p, target, path.Dir(path.Clean(target)))
}

func (w *Warden) report(ctx context.Context, p store.Project, purge, folder string) (protocol.DiskUse, error) {
	m, err := w.measure(ctx, w.current(ctx, p), w.userHelpers, purge, folder)
	if err != nil {
		return protocol.DiskUse{}, err
	}
	a := w.current(ctx, p)
	w.mu.Lock()
	defer w.mu.Unlock()
	breach := a.verdict(w.Now())
	return protocol.DiskUse{
		Used: a.used, Held: a.held, Allowance: int64(w.Limits.Allowance), Reserve: a.room.Reserve, Free: a.room.Free,
		Breach: breach, Message: a.why(breach), Entries: m.Entries, More: m.More,
	}, nil
}
