package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// A sandbox that dies more than maxCrashes times within crashWindow stays down.
const (
	maxCrashes  = 3
	crashWindow = 5 * time.Minute
)

// inTurn runs change once no other is under way. The context bounds only the
// wait: a change that has begun is finished.
func (s *Session) inTurn(ctx context.Context, change func() error) error {
	select {
	case s.turn <- struct{}{}:
	default:
		select {
		case s.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-s.turn }()
	if s.View().Removed {
		return errRemoved
	}
	return change()
}

// Start gives the session a sandbox unless it has one, and resumes one that is paused.
// A memory other than 0 becomes its limit.
func (s *Session) Start(ctx context.Context, memory int64) error {
	return s.inTurn(ctx, func() error {
		now, replaced := s.View().Session, s.sup.checkFolder(s.Project)
		switch {
		case now.State == protocol.StateStopped:
			return s.replace(memory)
		case replaced != nil:
			return replaced
		case memory != 0 && memory>>20 != now.MemoryMiB:
			return protocol.Errorf(protocol.CodeConflict, "the session is running with %d MiB: restart it to change that", now.MemoryMiB)
		case now.State == protocol.StatePaused:
			return s.sup.Warden.Admit(s.sup.ctx, s.Project)
		}
		return nil
	})
}

// Restart ends every process of the session and gives it a new sandbox.
func (s *Session) Restart(ctx context.Context, memory int64) error {
	return s.inTurn(ctx, func() error { return s.replace(memory) })
}

// replace refuses what it can before it touches a running sandbox.
func (s *Session) replace(memory int64) error {
	err := s.sup.checkMemory(memory)
	if err == nil {
		err = s.sup.takeSlot(s)
	}
	if err == nil {
		err = s.sup.allowLaunch(s.Project.User)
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
	return s.relaunch(nil, "the user restarted the session")
}

// relaunch ends any sandbox for the given reason and starts another. If that
// fails, the session is stopped with a notice that says why.
func (s *Session) relaunch(notice *protocol.Notice, reason string) error {
	defer s.holdOffRestores()()
	s.update(func() {
		s.state, s.record.Running, s.record.Notice = protocol.StateStarting, true, notice
		s.idle = idleness{activeAt: s.sup.Now()}
	})
	s.logError("removing a sandbox", s.discard(reason))
	err := s.save()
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
	s.sup.Receipts.Note(s.receipt("container.start", audit.Deny, refusal.Message, nil))
	message := "The sandbox could not start: " + refusal.Message
	if notice != nil {
		message = fmt.Sprintf("The sandbox ended (%s), and a new one could not start: %s", reason, refusal.Message)
	}
	stopped := s.notice(protocol.NoticeStopped, message)
	stopped.Code = refusal.Code
	s.logError("stopping a session", s.halt(stopped, "it did not start"))
	return refusal
}

// Stop ends every process of the session and removes its sandbox.
func (s *Session) Stop(ctx context.Context, reason string) error {
	return s.inTurn(ctx, func() error {
		if s.View().Session.State == protocol.StateStopped {
			s.sup.freeSlot(s)
			return nil
		}
		return s.halt(nil, reason)
	})
}

// halt always leaves the session stopped. A container that could not be
// removed has become an orphan, which the patrol takes.
func (s *Session) halt(notice *protocol.Notice, reason string) error {
	defer s.holdOffRestores()()
	s.update(func() {
		s.state, s.record.Running, s.record.Notice, s.idle.warning = protocol.StateStopping, false, notice, nil
	})
	err := errors.Join(s.save(), s.discard(reason))
	s.sup.freeSlot(s)
	s.update(func() { s.state = protocol.StateStopped })
	return err
}

// Remove stops the session and deletes its record. Its id and alias are never
// accepted again. The project's files stay.
func (s *Session) Remove(ctx context.Context) error {
	return s.inTurn(ctx, func() error {
		s.logError("stopping a session", s.halt(nil, "the user removed the session"))
		s.saveMu.Lock()
		defer s.saveMu.Unlock()
		if err := s.sup.Store.RemoveSession(s.sup.ctx, s.ID); err != nil {
			return err
		}
		s.sup.forget(s)
		s.sup.Receipts.Note(s.receipt("session.remove", audit.Allow, "the user asked", nil))
		s.update(func() { s.removed = true })
		return nil
	})
}

// resume takes up a session that was running when the server last ended.
func (s *Session) resume(record *store.Sandbox) {
	if record == nil {
		s.sup.spawn(func() { s.recover(nil, "the server ended while it was starting") })
		return
	}
	b := s.newBox(*record)
	b.adopted = true
	b.unknown.Store(true)
	s.update(func() { s.box = b })
	s.sup.spawn(func() {
		// Only a missing folder is lost for good. No passing error, such as
		// a full disk, is a reason to end the user's programs.
		for err := b.listen(); err != nil; err = b.listen() {
			if errors.Is(err, fs.ErrNotExist) {
				s.recover(b, "its link folder was gone")
				return
			}
			b.tried(err)
			select {
			case <-time.After(time.Second):
			case <-b.ctx.Done():
				return
			}
		}
		s.sup.Receipts.Note(b.receipt("container.adopt", audit.Event, "the server started"))
		s.keep(b, nil)
	})
}

// recover replaces a sandbox that ended unasked, unless the user has stopped
// or replaced it meanwhile.
func (s *Session) recover(dead *box, cause string) {
	err := s.inTurn(s.sup.ctx, func() error {
		s.mu.Lock()
		current := s.box == dead && s.record.Running
		s.mu.Unlock()
		if !current {
			return nil
		}
		if dead != nil {
			s.sup.Receipts.Note(dead.receipt("container.die", audit.Event, cause))
		}
		now := s.sup.Now()
		s.crashes = append(slices.DeleteFunc(s.crashes, func(at time.Time) bool { return now.Sub(at) > crashWindow }), now)
		if len(s.crashes) > maxCrashes {
			message := fmt.Sprintf("The sandbox ended %d times within %s, so the session was stopped. The last time, %s.", len(s.crashes), inWords(crashWindow), cause)
			return s.halt(s.notice(protocol.NoticeStopped, message), cause)
		}
		message := fmt.Sprintf("The sandbox was restarted because %s. Its programs ended; the project's files are kept.", cause)
		return s.relaunch(s.notice(protocol.NoticeRestarted, message), cause)
	})
	if !errors.Is(err, errRemoved) {
		s.logError("restarting a sandbox", err)
	}
}
