package session

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	for s := range sup.boxes(p.ID) {
		if l := s.View().Link; l != nil && slices.Contains(l.Hello().Capabilities, link.CapTree) {
			done, began := s.Chore(), time.Now()
			defer func() { done(time.Since(began)) }()
			return work(l)
		}
	}
	return sup.inTurnWithHelper(ctx, sup.readers, p, "a checkpoint was taken", work)
}

// Alone runs work on the link to a helper, while the project's sandboxes are paused and no other starts.
func (sup *Supervisor) Alone(ctx context.Context, p store.Project, work func(*link.Link) error) error {
	return sup.inTurnWithHelper(ctx, sup.restorers, p, "a checkpoint was restored", func(l *link.Link) error {
		door := sup.door(p.ID)
		// Waiting for a tool would hold up every other restore, for as long as an agent liked.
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
		return sup.Warden.Hold(p, func() error { return work(l) })
	})
}

func (sup *Supervisor) inTurnWithHelper(ctx context.Context, turn chan struct{}, p store.Project, purpose string, work func(*link.Link) error) error {
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		return sup.withHelper(ctx, p, purpose, work)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// door is held for reading while one of a project's sandboxes starts, or a tool writes to it.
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
