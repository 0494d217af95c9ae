package session

// What sessions do when their project's folder is replaced, or the project is moved or removed.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// vacateTimeout is how long a project's helpers and workers have to end, once its sessions have stopped.
const vacateTimeout = 15 * time.Second

// start starts a container that create has made, and checks its project's folder again. The
// engine resolves a mount only now, and nothing has been asked of the container yet.
func (sup *Supervisor) start(ctx context.Context, container string) error {
	if err := sup.Runtime.Start(ctx, container); err != nil {
		return err
	}
	sup.mu.Lock()
	p := sup.mounted[container]
	sup.mu.Unlock()
	return sup.Projects.Check(p)
}

// checkFolder refuses a project whose folder was replaced, and has its sessions stopped:
// their sandboxes hold the earlier folder, which is not the one that the user sees.
func (sup *Supervisor) checkFolder(p store.Project) error {
	err := sup.Projects.CheckReplaced(p)
	if err != nil {
		for _, s := range sup.filter(func(s *Session) bool { return s.Project.ID == p.ID && sup.slots[s] }) {
			if _, queued := sup.stopping.LoadOrStore(s, true); !queued {
				sup.spawn(s.stopIfReplaced)
			}
		}
	}
	return err
}

func (s *Session) stopIfReplaced() {
	defer s.sup.stopping.Delete(s)
	err := s.inTurn(s.sup.ctx, func() error {
		// The user may have accepted the new folder meanwhile.
		replaced, _ := errors.AsType[*protocol.Error](s.sup.Projects.CheckReplaced(s.Project))
		if replaced == nil || s.View().Session.State == protocol.StateStopped {
			return nil
		}
		notice := s.notice(protocol.NoticeStopped, "The session stopped because "+replaced.Message+".")
		notice.Code = replaced.Code
		return s.halt(notice, "the project's folder was replaced")
	})
	if !errors.Is(err, errRemoved) {
		s.logError("stopping a session", err)
	}
}

func (sup *Supervisor) sessionsOf(project string) []*Session {
	return sup.filter(func(s *Session) bool { return s.Project.ID == project })
}

// Vacate returns once no container has the project's folder. Running sessions are stopped for the
// reason given; with no reason they make it refuse. The caller keeps new containers from starting.
func (sup *Supervisor) Vacate(ctx context.Context, p store.Project, reason string) error {
	running := sup.filter(func(s *Session) bool { return s.Project.ID == p.ID && sup.slots[s] })
	if reason == "" && len(running) > 0 {
		return protocol.Errorf(protocol.CodeConflict,
			`the project has a session running: stop it first with "carrel session stop %s"`, running[0].ID)
	}
	for _, s := range sup.sessionsOf(p.ID) {
		if err := s.inTurn(ctx, func() error { return s.stopBecause(reason) }); err != nil && !errors.Is(err, errRemoved) {
			return err
		}
	}
	dropSpares(sup.sparesOf(p.ID))
	for deadline := time.After(vacateTimeout); sup.hasContainer(p.ID); {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-deadline:
			return protocol.Errorf(protocol.CodeConflict,
				"a checkpoint, a restore or a tool is still at work in the project: try again when it has ended")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// stopBecause also replaces a notice of a replaced folder, whose advice is being followed. It needs the turn.
func (s *Session) stopBecause(reason string) error {
	now := s.View().Session
	if reason == "" || now.State == protocol.StateStopped && (now.Notice == nil || now.Notice.Code != protocol.CodeFolderReplaced) {
		return nil
	}
	return s.halt(s.notice(protocol.NoticeStopped, "The session stopped because "+reason+"."), reason)
}

func (sup *Supervisor) hasContainer(project string) bool {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(sup.mounted)), func(p store.Project) bool { return p.ID == project })
}

// RemoveAll removes the sessions of a project that is vacant.
func (sup *Supervisor) RemoveAll(ctx context.Context, p store.Project) error {
	for _, s := range sup.sessionsOf(p.ID) {
		if err := s.Remove(ctx); err != nil && !errors.Is(err, errRemoved) {
			return err
		}
	}
	sup.Warden.Forget(p.ID)
	return nil
}

// Follow gives the sessions of a project that is vacant its new path and name. A Session's project is
// immutable, so each gets a successor with the same record. Connections end, as their tokens name the old path.
func (sup *Supervisor) Follow(p store.Project) {
	for _, s := range sup.sessionsOf(p.ID) {
		_ = s.inTurn(sup.ctx, func() error { // It fails only for one that was removed, or as the server ends.
			s.succeed(p).flush()
			return nil
		})
	}
	sup.Warden.Forget(p.ID)
}

func (s *Session) succeed(p store.Project) *Session {
	sup := s.sup
	s.saveMu.Lock()
	defer s.saveMu.Unlock()
	s.mu.Lock()
	record := s.record
	s.mu.Unlock()
	if record.Name == s.Project.Name {
		record.Name = p.Name
	}
	if record.Notice != nil && record.Notice.Code == protocol.CodeInvalid {
		record.Notice = nil // It did not start for want of the folder.
	}
	next := newSession(sup, record, p)
	next.saved = s.saved

	sup.mu.Lock()
	sup.sessions[slices.Index(sup.sessions, s)] = next
	sup.byName[s.ID] = next
	if s.Alias != "" {
		sup.byName[s.Alias] = next
	}
	delete(sup.slots, s)
	sup.mu.Unlock()
	s.update(func() { s.removed = true })
	return next
}
