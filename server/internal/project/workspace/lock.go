package workspace

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// projectLock is shared while one of a project's sandboxes starts or stops, or a tool writes to the
// project. WithExclusive never blocks on it, so one goroutine may take the shared lock twice.
type projectLock struct {
	sync.RWMutex
	toolsWriting atomic.Int32
}

func (s *Service) lockOf(projectID string) *projectLock {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.locks[projectID] == nil {
		s.locks[projectID] = new(projectLock)
	}
	return s.locks[projectID]
}

// LockShared makes WithExclusive wait until unlock is called. It is for brief work.
func (s *Service) LockShared(projectID string) (unlock func()) {
	lock := s.lockOf(projectID)
	lock.RLock()
	return lock.RUnlock
}

// LockForTool makes WithExclusive refuse until unlock is called. If it waited, an agent could delay a restore indefinitely.
func (s *Service) LockForTool(projectID string) (unlock func()) {
	lock := s.lockOf(projectID)
	lock.RLock()
	lock.toolsWriting.Add(1)
	return func() {
		lock.toolsWriting.Add(-1)
		lock.RUnlock()
	}
}

// WithExclusive runs work while no sandbox of the project starts or stops, and no tool writes to it.
func (s *Service) WithExclusive(ctx context.Context, projectID string, work func() error) error {
	lock := s.lockOf(projectID)
	for !lock.TryLock() {
		if lock.toolsWriting.Load() > 0 {
			return protocol.Errorf(protocol.CodeConflict,
				"one of the gateway's tools is writing to the project: wait for it, or stop the project's sessions, which ends it")
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer lock.Unlock()
	return work()
}
