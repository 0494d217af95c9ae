package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// firstLook is when a project that has woken gets its first checkpoint: soon, but not
	// while its session is starting.
	firstLook = 3 * time.Second
	// leisure is how many times as long as a checkpoint took the next one waits, up to maxRest.
	leisure = 20
	maxRest = 10 * time.Minute
	// expireEvery is the time between two looks for checkpoints that are too old.
	expireEvery = time.Hour
)

// Run takes checkpoints while files change, and deletes old ones, until ctx ends. It then closes s.
func (s *Service) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer s.Close()
	tasks.Go(func() {
		for s.Expire(ctx); sleep(ctx, expireEvery); {
			s.Expire(ctx)
		}
	})
	watched := map[string]context.CancelFunc{}
	for s.Settings.Interval > 0 && sleep(ctx, time.Second) {
		asleep := maps.Clone(watched)
		for _, p := range s.Sandboxes.Awake() {
			if delete(asleep, p.ID); watched[p.ID] == nil {
				var watching context.Context
				watching, watched[p.ID] = context.WithCancel(ctx)
				tasks.Go(func() { s.watch(watching, identity.Caller{Project: p}) })
			}
		}
		for id, stop := range asleep {
			stop()
			delete(watched, id)
		}
	}
	<-ctx.Done()
}

func (s *Service) watch(ctx context.Context, by identity.Caller) {
	for rest := min(firstLook, s.Settings.Interval); sleep(ctx, rest); {
		began := time.Now()
		_, _ = s.Take(ctx, by, protocol.CauseAuto, "") // The Timeline shows a failure.
		rest = max(s.Settings.Interval, min(leisure*time.Since(began), maxRest))
	}
}

// sleep reports whether it slept to the end.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Expire deletes every project's checkpoints that are too old.
func (s *Service) Expire(ctx context.Context) {
	s.keepSpareRoom()
	files, _ := os.ReadDir(filepath.Join(s.StateDir, Folder)) // There is none before the first checkpoint.
	for _, file := range files {
		id, isDatabase := strings.CutSuffix(file.Name(), ".db")
		if !isDatabase {
			continue
		}
		if err := s.expire(ctx, s.project(id)); err != nil && ctx.Err() == nil && !errors.Is(err, errRestoring) {
			s.Log.Error("old checkpoints were not deleted", "project", id, "error", err)
		}
	}
}

func (s *Service) expire(ctx context.Context, p *project) error {
	p.deleting.Lock()
	defer p.deleting.Unlock()
	if _, err := os.Stat(p.path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.evenIfFull(func(tight bool) error {
		return s.writing(ctx, p, false, func(d *database) error {
			d.tight = tight
			return d.expire(s.Now(), s.Settings.Retention)
		})
	})
}
