package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// statusesPerSecond is the pace at which a guest's reports are read.
	statusesPerSecond = 50
	// noticeGap is the least time between two notices of the PID limit, which
	// is hit over and over, and between two writes of a notice to the store.
	noticeGap = 5 * time.Second
)

// watcher follows a guest's reports over one link.
type watcher struct {
	box    *box
	link   *link.Link
	stream *link.Stream
	output int64
	// toldAt is when a notice was last stored, and pidsAt when one was of PIDs.
	toldAt, pidsAt time.Time
}

// watch waits for the guest's first report and makes the session running. It
// closes l if it fails.
func (s *Session) watch(b *box, l *link.Link) (*watcher, error) {
	timer := time.AfterFunc(linkTimeout, func() { _ = l.Close() })
	defer timer.Stop()
	abort := context.AfterFunc(b.ctx, func() { _ = l.Close() })
	defer abort()
	b.unknown.Store(false)
	w := &watcher{box: b, link: l}
	var err error
	if s.sup.Egress != nil {
		err = s.sup.Egress.Attach(l, approval.Asker{Project: s.Project, Session: s.ID})
	}
	if err == nil {
		w.stream, err = l.Open(link.Watch{})
	}
	if err == nil {
		err = w.next()
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	s.linked(l)
	return w, nil
}

// keep holds a sandbox's link, through any number of breaks, until the box
// closes or the sandbox dies. It starts from w if there is a link already.
func (s *Session) keep(b *box, w *watcher) {
	redials := rate.NewLimiter(5, 10)
	var next *link.Link
	for {
		if w != nil {
			next = w.follow()
			s.update(func() {
				if s.box == b && s.state == protocol.StateRunning {
					s.state, s.link, s.terminals = protocol.StateReconnecting, nil, nil
				}
			})
		}
		err := redials.Wait(b.ctx)
		if next == nil && err == nil {
			next, err = b.connect(b.ctx)
		}
		if death, died := errors.AsType[deathError](err); died {
			s.recover(b, death.cause)
		}
		if next == nil {
			return
		}
		w, _ = s.watch(b, next)
		next = nil
	}
}

// follow applies reports until the link ends. If the guest dials again first,
// it returns the newer link.
func (w *watcher) follow() (newer *link.Link) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		pace := rate.NewLimiter(statusesPerSecond, 2*statusesPerSecond)
		for pace.Wait(w.box.ctx) == nil {
			if w.next() != nil {
				return
			}
		}
	}()
	select {
	case <-done:
	case <-w.box.ctx.Done():
	case newer = <-w.box.proven:
	}
	_ = w.link.Close()
	<-done
	return newer
}

// next reads and applies one report.
func (w *watcher) next() error {
	frame, err := w.stream.Next()
	if err != nil {
		return err
	}
	s := w.box.session
	message, err := schema.Guest(link.FromGuest, frame.Control)
	status, ok := message.(*link.Status)
	if err != nil || !ok {
		s.sup.Receipts.Fold(w.box.receipt("link", audit.Deny, "the guest sent a malformed report"))
		return errors.New("a malformed report")
	}

	w.box.compare(status.HostExecutables)
	s.mu.Lock()
	if s.box == w.box && s.state != protocol.StateStopping && (s.link != w.link || !slices.Equal(s.terminals, status.Terminals)) {
		s.state, s.link, s.terminals = protocol.StateRunning, w.link, status.Terminals
		s.announce()
	}
	s.mu.Unlock()
	if status.Agent != nil {
		status.Agent.Since = status.Agent.Since.UTC()
	}
	w.box.noteAgent(status.Agent)

	if status.Output != w.output {
		w.output = status.Output
		s.Touch()
	}
	if now := s.sup.Now(); w.box.pidRefusals.Swap(status.PIDRefusals) < status.PIDRefusals && now.Sub(w.pidsAt) >= noticeGap {
		w.pidsAt = now
		w.tell(protocol.NoticePIDs, "container.pids", fmt.Sprintf(
			"A program could not start, because the sandbox reached its limit of %d processes and threads. End some programs, or restart the session.", s.sup.Sandbox.PIDs))
	}
	if w.box.oomKills.Swap(status.OOMKills) < status.OOMKills {
		w.tell(protocol.NoticeMemory, "container.oom", fmt.Sprintf(
			"A program was killed, because the sandbox reached its memory limit of %d MiB.", w.box.memory>>20))
	}
	return nil
}

// tell gives the user a notice of a limit that was hit. One that closely
// follows another is stored by the patrol.
func (w *watcher) tell(kind protocol.NoticeKind, action, message string) {
	s := w.box.session
	s.sup.Receipts.Fold(w.box.receipt(action, audit.Event, "the sandbox reached a limit"))
	s.update(func() {
		if s.box == w.box {
			s.record.Notice = s.notice(kind, message)
		}
	})
	if now := s.sup.Now(); now.Sub(w.toldAt) >= noticeGap {
		w.toldAt = now
		s.flush()
	}
}

// noteAgent does not announce again what an earlier server has.
func (b *box) noteAgent(agent *protocol.Agent) {
	s := b.session
	s.mu.Lock()
	changed, known := agent != nil && (b.agent == nil || *b.agent != *agent), b.reported
	if b.reported = true; changed {
		b.agent = agent
		s.announce()
	}
	s.mu.Unlock()
	if changed && known && s.sup.OnAgent != nil {
		s.sup.OnAgent(s.Project.User, s.ID, agent.State)
	}
}
