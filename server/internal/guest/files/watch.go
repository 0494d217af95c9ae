//go:build linux

package files

import (
	"context"
	"hash/maphash"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// debounceTime lets the events of one change arrive together, and
	// reportGap is the least time between two reports.
	debounceTime = 20 * time.Millisecond
	reportGap    = 150 * time.Millisecond
	// pollGap is the least time between two polls of every folder. Polling catches
	// what inotify does not: a host that is out of watches, a mount that
	// sends no events, a renamed parent and a folder that is created again.
	pollGap = time.Second
	// After checking folders, Watch pauses for pollPauseFactor or eventPauseFactor times as
	// long as the check took. So polling costs 0.5% of a core at most.
	pollPauseFactor, eventPauseFactor = 200, 4
	maxPollGap                        = 30 * time.Second
	// maxCompared bounds the entries of a folder that its fingerprint covers.
	maxCompared = 5000
)

var fingerprintSeed = maphash.MakeSeed()

// watchedFolder is one folder of one call to Watch.
type watchedFolder struct {
	dirty atomic.Bool
	wake  chan<- struct{}
	// wd is guarded by the notifier's lock, and is 0 for none.
	wd int
	// lastFingerprint is owned by Watch's goroutine, and is 0 for a folder that cannot be read.
	lastFingerprint uint64
}

func (target *watchedFolder) markDirty() {
	target.dirty.Store(true)
	select {
	case target.wake <- struct{}{}:
	default:
	}
}

// Watch reports changes directly inside the folders that were last received from wanted,
// until ctx ends. It also reports each folder once its watch has begun.
func (w *Workspace) Watch(ctx context.Context, wanted <-chan []string, report func(folders []string)) {
	folders := map[string]*watchedFolder{}
	wake := make(chan struct{}, 1)
	defer func() { w.rewatch(folders, nil, wake) }()
	poll := time.NewTimer(pollGap)
	defer poll.Stop()
	for {
		all := false
		select {
		case <-ctx.Done():
			return
		case paths := <-wanted:
			folders = w.rewatch(folders, paths, wake)
		case <-wake:
			pause(ctx, debounceTime)
		case <-poll.C:
			all = true
		}
		changed, cost := w.checkFolders(ctx, folders, all)
		if all {
			poll.Reset(min(max(pollGap, pollPauseFactor*cost), maxPollGap))
		}
		if len(changed) > 0 {
			report(changed)
			pause(ctx, max(reportGap, eventPauseFactor*cost))
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// rewatch returns the watched folders for paths, and stops watching the other folders in old.
func (w *Workspace) rewatch(old map[string]*watchedFolder, paths []string, wake chan<- struct{}) map[string]*watchedFolder {
	folders := make(map[string]*watchedFolder, len(paths))
	for _, path := range paths {
		folders[path] = old[path]
		if folders[path] == nil {
			folders[path] = &watchedFolder{wake: wake}
			folders[path].dirty.Store(true)
		}
	}
	for path, target := range old {
		if folders[path] == nil {
			w.release(func() error {
				w.notifier.attach(target, folder{})
				return nil
			})
		}
	}
	return folders
}

// checkFolders checks all the folders, or only the dirty folders. It returns those that changed, and the time that it took.
func (w *Workspace) checkFolders(ctx context.Context, folders map[string]*watchedFolder, all bool) (changed []string, cost time.Duration) {
	for path, target := range folders {
		dirty := target.dirty.Swap(false)
		if !all && !dirty || ctx.Err() != nil {
			continue
		}
		_ = w.withDisk(func() error {
			start, before := time.Now(), target.lastFingerprint
			f, _, err := w.openFolder(path)
			moved := w.notifier.attach(target, f)
			target.lastFingerprint = 0
			if err == nil {
				target.lastFingerprint = f.fingerprint()
				_ = f.Close()
			}
			if dirty || moved || target.lastFingerprint != before {
				changed = append(changed, path)
				w.changes.Add(1)
			}
			cost += time.Since(start)
			return nil
		})
	}
	return changed, cost
}

// fingerprint changes when an entry is made, removed, renamed or written, and
// not with what happens deeper down.
func (f folder) fingerprint() uint64 {
	type mark struct {
		name    string
		inode   uint64
		size    int64
		changed unix.Timespec
		written unix.Timespec
	}
	sum := uint64(1)
	add := func(name string, isFolder bool) {
		m := mark{name: name}
		if !isFolder {
			stat, _ := f.stat(name)
			m = mark{name, stat.Ino, stat.Size, stat.Ctim, stat.Mtim}
		}
		sum += maphash.Comparable(fingerprintSeed, m)
	}
	entries, more, _ := f.entries(maxCompared)
	for _, entry := range entries {
		add(entry.Name(), entry.IsDir())
	}
	if more {
		add(".", false)
	}
	return sum
}
