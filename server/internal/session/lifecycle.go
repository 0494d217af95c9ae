package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/protocol"
)

// A sandbox that dies more than maxCrashes times within crashWindow stays down.
const (
	maxCrashes  = 3
	crashWindow = 5 * time.Minute
)

// transition runs change once no other transition is under way. The context bounds only the
// wait: a change that has begun is finished.
func (s *Session) transition(ctx context.Context, change func() error) error {
	select {
	case s.transitioning <- struct{}{}:
	default:
		select {
		case s.transitioning <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-s.transitioning }()
	if s.View().Removed {
		return errRemoved
	}
	return change()
}

// Start gives the session a sandbox unless it has one, and resumes a paused sandbox.
// A memory other than 0 becomes the session's limit.
func (s *Session) Start(ctx context.Context, memory int64) error {
	return s.transition(ctx, func() error {
		current, replaced := s.View().Session, s.sup.CheckFolder(s.Project)
		switch {
		case current.State == protocol.StateStopped:
			return s.startNewSandbox(memory)
		case replaced != nil:
			return replaced
		case memory != 0 && memory>>20 != current.MemoryMiB:
			return protocol.Errorf(protocol.CodeConflict,
				"the session is running with %d MiB: restart it to change that", current.MemoryMiB)
		case current.State == protocol.StatePaused:
			return s.sup.admit(s.Project)
		}
		return nil
	})
}

// Restart ends every process of the session and gives it a new sandbox.
func (s *Session) Restart(ctx context.Context, memory int64) error {
	return s.transition(ctx, func() error { return s.startNewSandbox(memory) })
}

// startNewSandbox gives the session a new sandbox. It checks the limits first,
// so that a refusal leaves a running sandbox alone.
func (s *Session) startNewSandbox(memory int64) error {
	err := s.sup.checkMemory(memory)
	if err == nil {
		err = s.sup.takeSlot(s)
	}
	if err == nil {
		err = s.sup.Launcher.Throttle(s.Project.User)
	}
	if err != nil {
		if s.View().Session.State == protocol.StateStopped {
			s.sup.freeSlot(s)
		}
		return err
	}
	s.crashes = nil
	s.update(func() {
		s.record.Memory = cmp.Or(memory, s.record.Memory)
		s.record.ViewedAt = s.sup.Now()
	})
	return s.replaceSandbox(nil, "the user restarted the session")
}

// replaceSandbox ends any sandbox for the given reason and starts another. If that
// fails, the session is stopped with a notice that says why.
func (s *Session) replaceSandbox(notice *protocol.Notice, reason string) error {
	defer s.sup.Workspaces.LockShared(s.Project.ID)()
	s.update(func() {
		s.state, s.record.Running, s.record.Notice = protocol.StateStarting, true, notice
		s.idle = idleState{activeAt: s.sup.Now()}
	})
	s.logError("removing a sandbox", s.discard(reason))
	err := s.Save()
	if err == nil {
		err = s.launch()
	}
	if err == nil || s.sup.ctx.Err() != nil {
		return err
	}
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		refusal = protocol.Errorf(protocol.CodeUnavailable, "%v", err)
	}
	s.sup.Receipts.TryRecord(s.receipt("container.start", audit.Deny, refusal.Message))
	message := "The sandbox could not start: " + refusal.Message
	if notice != nil {
		message = fmt.Sprintf("The sandbox ended (%s), and a new one could not start: %s", reason, refusal.Message)
	}
	stopped := s.notice(protocol.NoticeStopped, message)
	stopped.Code = refusal.Code
	s.logError("stopping a session", s.stop(stopped, "it did not start"))
	return refusal
}

// Stop ends every process of the session and removes its sandbox.
func (s *Session) Stop(ctx context.Context, reason string) error {
	return s.transition(ctx, func() error {
		if s.View().Session.State == protocol.StateStopped {
			s.sup.freeSlot(s)
			return nil
		}
		return s.stop(nil, reason)
	})
}

// stop always leaves the session stopped. A container that could not be
// removed has become an orphan, which the launcher removes later.
func (s *Session) stop(notice *protocol.Notice, reason string) error {
	defer s.sup.Workspaces.LockShared(s.Project.ID)()
	s.update(func() {
		s.state, s.record.Running, s.record.Notice, s.idle.warning = protocol.StateStopping, false, notice, nil
	})
	err := errors.Join(s.Save(), s.discard(reason))
	s.sup.freeSlot(s)
	s.update(func() { s.state = protocol.StateStopped })
	return err
}

// Remove stops the session and deletes its record. Its id and alias are never
// accepted again. The project's files stay.
func (s *Session) Remove(ctx context.Context) error {
	return s.transition(ctx, func() error {
		s.logError("stopping a session", s.stop(nil, "the user removed the session"))
		s.saveMu.Lock()
		defer s.saveMu.Unlock()
		if err := s.sup.Store.RemoveSession(s.sup.ctx, s.ID); err != nil {
			return err
		}
		s.sup.forget(s)
		s.sup.Receipts.TryRecord(s.receipt("session.remove", audit.Allow, "the user asked"))
		s.update(func() { s.removed = true })
		s.sup.removed(s)
		return nil
	})
}

// resume links to the sandbox of a session that was running when the server last ended.
func (s *Session) resume() {
	sb := s.currentSandbox()
	if sb == nil {
		s.restartAfterExit(nil, "the server ended while it was starting")
		return
	}
	err := sb.Listen(sb.ctx)
	if exit, exited := errors.AsType[sandbox.ExitError](err); exited {
		s.restartAfterExit(sb, exit.Cause)
	}
	if err == nil {
		s.sup.Receipts.TryRecord(sb.Receipt("container.adopt", audit.Event, "the server started"))
		sb.stayLinked(nil)
	}
}

// restartAfterExit replaces a sandbox that ended by itself, unless the user has stopped or replaced it meanwhile.
func (s *Session) restartAfterExit(dead *sandboxState, cause string) {
	err := s.transition(s.sup.ctx, func() error {
		s.mu.Lock()
		current := s.current == dead && s.record.Running
		s.mu.Unlock()
		if !current {
			return nil
		}
		if dead != nil {
			s.sup.Receipts.TryRecord(dead.Receipt("container.die", audit.Event, cause))
		}
		now := s.sup.Now()
		s.crashes = append(slices.DeleteFunc(s.crashes, func(at time.Time) bool { return now.Sub(at) > crashWindow }), now)
		if len(s.crashes) > maxCrashes {
			message := fmt.Sprintf("The sandbox ended %d times within %s, so the session was stopped. The last time, %s.",
				len(s.crashes), formatDuration(crashWindow), cause)
			return s.stop(s.notice(protocol.NoticeStopped, message), cause)
		}
		message := fmt.Sprintf("The sandbox was restarted because %s. Its programs ended; the project's files are kept.", cause)
		return s.replaceSandbox(s.notice(protocol.NoticeRestarted, message), cause)
	})
	if !errors.Is(err, errRemoved) {
		s.logError("restarting a sandbox", err)
	}
}
