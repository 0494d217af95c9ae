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
	// gatherTime lets the events of one change arrive together, and
	// reportGap is the least time between two reports.
	gatherTime = 20 * time.Millisecond
	reportGap  = 150 * time.Millisecond
	// pollGap is the least time between looks at every folder. They catch
	// what inotify does not: a host that is out of watches, a mount that
	// sends no events, a renamed parent and a folder that comes back.
	pollGap = time.Second
	// pollShare and eventShare are how many times longer than a round of
	// looks the pause after it lasts. So polling costs 0.5% of a core at most.
	pollShare, eventShare = 200, 4
	maxPollGap            = 30 * time.Second
	// maxCompared bounds the entries of a folder that a look compares.
	maxCompared = 5000
)

var printSeed = maphash.MakeSeed()

// watched is one folder of one watch.
type watched struct {
	stirred atomic.Bool
	wake    chan<- struct{}
	// wd is guarded by the notifier's lock, and is 0 for none.
	wd int
	// print belongs to the watch, and is 0 for a folder that cannot be read.
	print uint64
}

func (it *watched) stir() {
	it.stirred.Store(true)
	select {
	case it.wake <- struct{}{}:
	default:
	}
}

// Watch reports changes directly inside the folders that wanted last named,
// until ctx ends. It also reports each folder once its watch has begun.
func (w *Workspace) Watch(ctx context.Context, wanted <-chan []string, report func(folders []string)) {
	folders := map[string]*watched{}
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
			pause(ctx, gatherTime)
		case <-poll.C:
			all = true
		}
		changed, cost := w.review(ctx, folders, all)
		if all {
			poll.Reset(min(max(pollGap, pollShare*cost), maxPollGap))
		}
		if len(changed) > 0 {
			report(changed)
			pause(ctx, max(reportGap, eventShare*cost))
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// rewatch returns the folders at paths, and lets go of the others.
func (w *Workspace) rewatch(old map[string]*watched, paths []string, wake chan<- struct{}) map[string]*watched {
	folders := make(map[string]*watched, len(paths))
	for _, path := range paths {
		if folders[path] = old[path]; folders[path] == nil {
			folders[path] = &watched{wake: wake}
			folders[path].stirred.Store(true)
		}
	}
	for path, it := range old {
		if folders[path] == nil {
			w.release(func() error {
				w.notifier.attach(it, folder{})
				return nil
			})
		}
	}
	return folders
}

// review looks at all the folders, or at those that were stirred.
func (w *Workspace) review(ctx context.Context, folders map[string]*watched, all bool) (changed []string, cost time.Duration) {
	for path, it := range folders {
		stirred := it.stirred.Swap(false)
		if !all && !stirred || ctx.Err() != nil {
			continue
		}
		_ = w.disk(func() error {
			start, before := time.Now(), it.print
			f, _, err := w.openFolder(path)
			moved := w.notifier.attach(it, f)
			if it.print = 0; err == nil {
				it.print = f.fingerprint()
				_ = f.Close()
			}
			if stirred || moved || it.print != before {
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
		sum += maphash.Comparable(printSeed, m)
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
