//go:build linux

package files

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"
)

// watch starts to watch folders. The result waits for a report that names one.
func (p project) watch(folders ...string) (await func(folder string)) {
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	wanted, reports := make(chan []string, 1), make(chan []string, 1000)
	wanted <- folders
	var watching sync.WaitGroup
	watching.Go(func() {
		defer close(reports)
		p.Watch(ctx, wanted, func(changed []string) { reports <- changed })
	})
	p.t.Cleanup(func() {
		cancel()
		watching.Wait()
		if p.watches() != 0 {
			p.t.Errorf("%d watches are left", p.watches())
		}
	})
	return func(folder string) {
		p.t.Helper()
		for changed := range reports {
			if slices.Contains(changed, folder) {
				return
			}
		}
		p.t.Fatalf("no change was reported in %q", folder)
	}
}

func (p project) watches() int {
	p.notifier.mu.Lock()
	defer p.notifier.mu.Unlock()
	return len(p.notifier.listeners)
}

func TestChangesAreReportedWithWatchesAndWithout(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]int{"inotify": maxNotified, "out of watches": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "mkdir -p a/b")
			p.notifier.limit = limit
			await := p.watch("a/b")
			await("a/b")
			for _, change := range []string{"touch a/b/f", "echo more >>a/b/f", "mv a z", "mkdir -p a/b"} {
				p.sh(change)
				await("a/b")
			}
		})
	}
}

func TestAFolderOfManyFoldersTakesOneWatch(t *testing.T) {
	p := newProject(t, "mkdir node_modules; cd node_modules; mkdir $(seq 200)")
	p.watch("", "node_modules", "../work-2")("node_modules")
	if got := p.watches(); got != 2 {
		t.Errorf("got %d watches", got)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\xff\x00\x00\x00a\x00"))
	f.Fuzz(func(t *testing.T, buf []byte) {
		size := 0
		for e := range events(buf) {
			size += 16 + len(e.name)
		}
		if size > len(buf) {
			t.Errorf("%d bytes became %d", len(buf), size)
		}
	})
}
