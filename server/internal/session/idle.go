package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// busyShare is the share of one core above which a sandbox is working.
	busyShare = 0.02
	// patrolInterval is the longest time between two looks at each session.
	patrolInterval = 30 * time.Second
	// orphanInterval is the time between two looks for orphaned containers.
	orphanInterval = time.Minute
)

// idleness is what is known of a session's recent activity.
type idleness struct {
	activeAt time.Time
	warning  *protocol.Notice
	// cpu is the processor time that the sandbox had used at cpuAt.
	cpu   time.Duration
	cpuAt time.Time
	// excused is what chores have used since, and postponed says that the last
	// sample was put off for one.
	excused   time.Duration
	postponed bool
}

// Chore marks the start of work that Carrel does in the sandbox for itself. The
// processor time that is given to done does not count as activity.
func (s *Session) Chore() (done func(cpu time.Duration)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chores++
	return func(cpu time.Duration) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.chores--
		s.idle.excused += cpu
	}
}

// Touch records activity, and withdraws an idle warning.
func (s *Session) Touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle.activeAt = s.sup.Now()
	if s.idle.warning != nil {
		s.idle.warning = nil
		s.announce()
	}
}

// patrol stops idle and unattended sessions, and removes orphans.
func (sup *Supervisor) patrol() {
	interval := patrolInterval
	for _, limit := range []time.Duration{sup.Limits.IdleTimeout, sup.Limits.IdleWarning, sup.Limits.UnattendedTimeout} {
		if limit > 0 {
			interval = min(interval, max(limit/4, 250*time.Millisecond))
		}
	}
	sessions, orphans := time.NewTicker(interval), time.NewTicker(orphanInterval)
	defer sessions.Stop()
	defer orphans.Stop()
	for {
		select {
		case <-sessions.C:
			sup.enforceTimeouts()
		case <-orphans.C:
			sup.removeOrphans()
		case <-sup.ctx.Done():
			return
		}
	}
}

func (sup *Supervisor) enforceTimeouts() {
	for _, s := range sup.running() {
		b := s.currentBox()
		if b == nil || sup.checkFolder(s.Project) != nil {
			continue
		}
		s.flush()
		if sup.Limits.IdleTimeout > 0 {
			s.sampleCPU(b)
			s.warnIfIdle()
		}
		if s.overdue() != "" {
			sup.spawn(s.stopIfOverdue)
		}
	}
}

// sampleCPU counts the use of the processor as activity. So does not knowing:
// a busy agent must never be stopped as idle.
func (s *Session) sampleCPU(b *box) {
	s.mu.Lock()
	idle, limits := s.idle, s.sup.Limits
	s.mu.Unlock()
	// The engine's answer is dear, so until a warning is near it is seldom asked.
	if now := s.sup.Now(); now.Sub(idle.cpuAt) < limits.IdleTimeout/20 && now.Sub(idle.activeAt) < limits.IdleTimeout-limits.IdleWarning-patrolInterval {
		return
	}
	ctx, cancel := context.WithTimeout(b.ctx, engineTimeout)
	defer cancel()
	cpu, err := s.sup.Runtime.CPUTime(ctx, b.container)
	if err != nil {
		s.Touch()
		return
	}
	now := s.sup.Now()
	s.mu.Lock()
	busy := !s.idle.cpuAt.IsZero() && float64(cpu-s.idle.cpu-s.idle.excused) > busyShare*float64(now.Sub(s.idle.cpuAt))
	// The cost of a chore in progress is not known yet. It gets one more round.
	if s.idle.postponed = busy && s.chores > 0 && !s.idle.postponed; s.idle.postponed {
		busy = false
	} else {
		s.idle.cpu, s.idle.cpuAt, s.idle.excused = cpu, now, 0
	}
	s.mu.Unlock()
	if busy {
		s.Touch()
	}
}

// warnIfIdle always gives the whole warning period, however late it comes.
func (s *Session) warnIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	limits, now := s.sup.Limits, s.sup.Now()
	if s.idle.warning == nil && s.record.Running && now.Sub(s.idle.activeAt) >= limits.IdleTimeout-limits.IdleWarning {
		warning := s.notice(protocol.NoticeIdle, "Nothing has happened in this session for a while, so it will stop soon.")
		warning.StopsAt = new(warning.At.Add(limits.IdleWarning))
		s.idle.warning = warning
		s.announce()
	}
}

// overdue says why the session must stop now, or is empty.
func (s *Session) overdue() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	limits, now := s.sup.Limits, s.sup.Now()
	switch {
	case !s.record.Running:
	case limits.UnattendedTimeout > 0 && s.viewers == 0 && now.Sub(s.record.ViewedAt) >= limits.UnattendedTimeout:
		return "it had no viewer for " + inWords(limits.UnattendedTimeout)
	case s.idle.warning != nil && !now.Before(*s.idle.warning.StopsAt):
		return "it was idle for " + inWords(limits.IdleTimeout)
	}
	return ""
}

func (s *Session) stopIfOverdue() {
	err := s.inTurn(s.sup.ctx, func() error {
		if reason := s.overdue(); reason != "" {
			return s.halt(s.notice(protocol.NoticeStopped, "The session stopped because "+reason+". The project's files are kept."), reason)
		}
		return nil
	})
	if !errors.Is(err, errRemoved) {
		s.logError("stopping a session", err)
	}
}

// inWords writes a duration in the largest unit that fits it exactly.
func inWords(d time.Duration) string {
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"}} {
		switch {
		case d == unit.size:
			return "1 " + unit.name
		case d%unit.size == 0:
			return fmt.Sprintf("%d %ss", d/unit.size, unit.name)
		}
	}
	return d.String()
}
