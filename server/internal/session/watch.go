package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// reportsPerSecond is the rate at which a guest's reports are read.
	reportsPerSecond = 50
	// noticeGap is the least time between two notices of the PID limit, which is hit
	// over and over, and between two writes of a notice to the store.
	noticeGap = 5 * time.Second
)

// watcher follows a guest's reports over one link.
type watcher struct {
	sandbox *sandboxState
	link    *link.Link
	reports *guestclient.Exchange
	// output is the last report's count of bytes written.
	output                        int64
	noticeSavedAt, lastPIDsNotice time.Time
}

// watch waits for the guest's first report, which makes the session running. It closes l if it fails.
func (sb *sandboxState) watch(l *link.Link) (*watcher, error) {
	timer := time.AfterFunc(linkTimeout, func() { _ = l.Close() })
	defer timer.Stop()
	abort := context.AfterFunc(sb.ctx, func() { _ = l.Close() })
	defer abort()
	sup, w := sb.session.sup, &watcher{sandbox: sb, link: l}
	err := sup.attach(sb.active(), l)
	if err == nil {
		w.reports, err = guestclient.On(l).Open(sb.ctx, link.Watch{}, 0)
	}
	if err == nil {
		err = w.applyNextReport()
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	sup.serve(sb.active(), l)
	return w, nil
}

// stayLinked reconnects after each break of the link, until the session lets go of the sandbox or
// the sandbox ends. It starts from w if there is a link already.
func (sb *sandboxState) stayLinked(w *watcher) {
	s, limiter := sb.session, rate.NewLimiter(5, 10)
	for {
		var next *link.Link
		if w != nil {
			next = w.follow()
			s.update(func() {
				if s.current == sb && s.state == protocol.StateRunning {
					s.state, s.link, s.terminals = protocol.StateReconnecting, nil, nil
				}
			})
		}
		err := limiter.Wait(sb.ctx)
		if next == nil && err == nil {
			next, err = sb.Connect(sb.ctx)
		}
		if exit, exited := errors.AsType[sandbox.ExitError](err); exited {
			s.restartAfterExit(sb, exit.Cause)
		}
		if next == nil {
			return
		}
		w, _ = sb.watch(next) // After a failure w is nil, and the loop connects again.
	}
}

// follow applies reports until the link ends. If the guest dials again first, it returns the newer link.
func (w *watcher) follow() (newer *link.Link) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		limiter := rate.NewLimiter(reportsPerSecond, 2*reportsPerSecond)
		for limiter.Wait(w.sandbox.ctx) == nil {
			if w.applyNextReport() != nil {
				return
			}
		}
	}()
	select {
	case <-done:
	case <-w.sandbox.ctx.Done():
	case newer = <-w.sandbox.Redials():
	}
	_ = w.link.Close()
	<-done
	return newer
}

func (w *watcher) applyNextReport() error {
	sb, s := w.sandbox, w.sandbox.session
	status, err := guestclient.Await[*link.Status](w.reports)
	if errors.Is(err, guestclient.ErrNoAnswer) {
		return errors.New("its link ended")
	}
	if err != nil {
		s.sup.Receipts.Coalesce(sb.Receipt("link", audit.Deny, "the guest sent a malformed report"))
		return errors.New("a malformed report")
	}

	s.sup.report(sb.active(), status)
	s.mu.Lock()
	if s.current == sb && s.state != protocol.StateStopping && (s.link != w.link || !slices.Equal(s.terminals, status.Terminals)) {
		s.state, s.link, s.terminals = protocol.StateRunning, w.link, status.Terminals
		s.announce()
	}
	s.mu.Unlock()
	if status.Agent != nil {
		status.Agent.Since = status.Agent.Since.UTC()
	}
	sb.setAgent(status.Agent)

	if status.Output != w.output {
		w.output = status.Output
		s.Touch()
	}
	now := s.sup.Now()
	if sb.pidRefusals.Swap(status.PIDRefusals) < status.PIDRefusals && now.Sub(w.lastPIDsNotice) >= noticeGap {
		w.lastPIDsNotice = now
		w.notifyLimit(protocol.NoticePIDs, "container.pids", fmt.Sprintf(
			"A program could not start, because the sandbox reached its limit of %d processes and threads. "+
				"End some programs, or restart the session.", s.sup.Sandbox.PIDs))
	}
	if sb.oomKills.Swap(status.OOMKills) < status.OOMKills {
		w.notifyLimit(protocol.NoticeMemory, "container.oom", fmt.Sprintf(
			"A program was killed, because the sandbox reached its memory limit of %d MiB.", sb.Memory>>20))
	}
	return nil
}

// notifyLimit gives the user a notice of a limit that was hit. A notice that closely
// follows another is stored later, by enforceTimeouts.
func (w *watcher) notifyLimit(kind protocol.NoticeKind, action, message string) {
	s := w.sandbox.session
	s.sup.Receipts.Coalesce(w.sandbox.Receipt(action, audit.Event, "the sandbox reached a limit"))
	s.update(func() {
		if s.current == w.sandbox {
			s.record.Notice = s.notice(kind, message)
		}
	})
	if now := s.sup.Now(); now.Sub(w.noticeSavedAt) >= noticeGap {
		w.noticeSavedAt = now
		s.Flush()
	}
}

// setAgent runs no hook for the first report, since an earlier server has announced that state already.
func (sb *sandboxState) setAgent(agent *protocol.Agent) {
	s := sb.session
	s.mu.Lock()
	isFirst := !sb.reported
	sb.reported = true
	changed := agent != nil && (sb.agent == nil || *sb.agent != *agent)
	if changed {
		sb.agent = agent
		s.announce()
	}
	s.mu.Unlock()
	if changed && !isFirst {
		s.sup.agentChanged(s, agent.State)
	}
}
