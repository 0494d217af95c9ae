package session

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/fair"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Awake lists the projects that have a sandbox which is running and within reach.
func (sup *Supervisor) Awake() (projects []store.Project) {
	for _, s := range sup.running() {
		if s.View().Link != nil && !slices.Contains(projects, s.Project) {
			projects = append(projects, s.Project)
		}
	}
	return projects
}

// Reading runs work on the link to a guest that has link.CapTree and the project's files:
// that of a running sandbox, or else a helper. It does not count as activity.
func (sup *Supervisor) Reading(ctx context.Context, p store.Project, work func(*link.Link) error) error {
	if err := sup.checkFolder(p); err != nil {
		return err
	}
	for s := range sup.boxes(p.ID) {
		if l := s.View().Link; l != nil && slices.Contains(l.Hello().Capabilities, link.CapTree) {
			done, began := s.Chore(), time.Now()
			defer func() { done(time.Since(began)) }()
			return work(l)
		}
	}
	return sup.inTurnWithHelper(ctx, sup.readers, p, "a checkpoint was taken", work)
}

// Restoring runs work on the link to a helper. Those that only read cannot keep it waiting.
func (sup *Supervisor) Restoring(ctx context.Context, p store.Project, work func(*link.Link) error) error {
	return sup.inTurnWithHelper(ctx, sup.restorers, p, "a restore was planned or made", work)
}

// Alone runs work while the project's sandboxes are paused, and none starts or stops.
func (sup *Supervisor) Alone(ctx context.Context, p store.Project, work func() error) error {
	door := sup.door(p.ID)
	// Waiting for a tool would hold up the restore for as long as an agent liked.
	for !door.TryLock() {
		if door.writers.Load() > 0 {
			return protocol.Errorf(protocol.CodeConflict, "one of the gateway's tools is writing to the project: wait for it, or stop the project's sessions, which ends it")
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer door.Unlock()
	return sup.Warden.Hold(p, work)
}

// Links has the link to each of a project's sandboxes, by session. It is nil for one that is paused or out of reach.
func (sup *Supervisor) Links(project string) map[string]*link.Link {
	links := map[string]*link.Link{}
	for s := range sup.boxes(project) {
		links[s.ID] = s.View().Link
	}
	return links
}

// StopSession is Stop, by a session's id.
func (sup *Supervisor) StopSession(ctx context.Context, id, reason string) error {
	if s := sup.Find(id); s != nil {
		return s.Stop(ctx, reason)
	}
	return nil
}

// WarnUncovered tells the user what an agent's turn cannot be undone for. It repeats no warning
// that stands, and with "" withdraws it.
func (s *Session) WarnUncovered(message string) {
	s.update(func() {
		switch last := s.record.Notice; {
		case last != nil && last.Kind == protocol.NoticeCheckpoint && message == "":
			s.record.Notice = nil
		case message != "" && (last == nil || last.Message != message):
			s.record.Notice = s.notice(protocol.NoticeCheckpoint, message)
		}
	})
}

func (sup *Supervisor) inTurnWithHelper(ctx context.Context, places *fair.Semaphore, p store.Project, purpose string, work func(*link.Link) error) error {
	leave, err := places.Acquire(ctx, p.User)
	if err != nil {
		return err
	}
	defer leave()
	return sup.withHelper(ctx, p, purpose, work)
}

// door is held for reading while one of a project's sandboxes starts or stops, or a tool writes
// to it. Nobody waits to lock it, so a reader may take it twice.
type door struct {
	sync.RWMutex
	writers atomic.Int32
}

func (sup *Supervisor) door(project string) *door {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	if sup.doors[project] == nil {
		sup.doors[project] = new(door)
	}
	return sup.doors[project]
}

// holdOffRestores lasts until done is called. A sandbox that is on its way in or out is not paused for one.
func (s *Session) holdOffRestores() (done func()) {
	door := s.sup.door(s.Project.ID)
	door.RLock()
	return door.RUnlock
}

// OnLink has serve run for each link to a sandbox, those that are there already included.
// Its context ends with the link.
func (sup *Supervisor) OnLink(serve func(context.Context, *Session, *link.Link)) {
	sup.onLink.Store(&serve)
	for _, s := range sup.running() {
		if l := s.View().Link; l != nil {
			s.linked(l)
		}
	}
}

func (s *Session) linked(l *link.Link) {
	serve := s.sup.onLink.Load()
	if serve == nil || s.served.Swap(l) == l {
		return
	}
	ctx, cancel := context.WithCancel(s.sup.ctx)
	s.sup.spawn(func() { (*serve)(ctx, s, l) })
	s.sup.spawn(func() {
		defer cancel()
		select {
		case <-l.Done():
		case <-ctx.Done():
		}
	})
}
