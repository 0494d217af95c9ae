package session

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/project/disk"
	"github.com/carrel-dev/carrel/server/protocol"
)

// boxes yields the sandboxes that have started, of one project or with "" of all.
func (sup *Supervisor) boxes(project string) iter.Seq2[*Session, *box] {
	return func(yield func(*Session, *box) bool) {
		for _, s := range sup.running() {
			s.mu.Lock()
			b, started := s.box, s.state == protocol.StateRunning || s.state == protocol.StateReconnecting
			s.mu.Unlock()
			if b != nil && started && (project == "" || s.Project.ID == project) && !yield(s, b) {
				return
			}
		}
	}
}

// InUse lists the projects that have a sandbox.
func (sup *Supervisor) InUse() map[string]disk.Tenant {
	tenants := map[string]disk.Tenant{}
	for s, b := range sup.boxes("") {
		others, frozen, unsure := tenants[s.Project.ID], b.frozen.Load(), b.unsure.Load()
		tenants[s.Project.ID] = disk.Tenant{Project: s.Project, Frozen: others.Frozen || frozen || unsure, Running: others.Running || !frozen || unsure}
	}
	return tenants
}

// Freeze pauses a project's sandboxes, or lets them go on. With a reason their sessions
// are shown as paused. Without one the pause is meant to be too short to notice.
func (sup *Supervisor) Freeze(project string, frozen bool, why string) (err error) {
	for s, b := range sup.boxes(project) {
		if b.frozen.Load() != frozen || b.unsure.Load() {
			ctx, cancel := context.WithTimeout(b.ctx, engineTimeout)
			failure := sup.Runtime.SetPaused(ctx, b.container, frozen)
			cancel()
			if b.unsure.Store(failure != nil); failure != nil {
				if b.ctx.Err() == nil {
					err = errors.Join(err, failure)
				}
				continue
			}
			b.frozen.Store(frozen)
		}
		s.explainPause(b, why)
	}
	return err
}

// haltTimeout is how long a guest has to stop its programs.
const haltTimeout = 2 * time.Second

// Halt asks the guests of a project to stop their programs for a few seconds.
func (sup *Supervisor) Halt(project string) {
	for s, b := range sup.boxes(project) {
		if l := s.View().Link; l != nil && !b.frozen.Load() && slices.Contains(l.Hello().Capabilities, link.CapCPU) {
			_ = guestclient.For(b.ctx, l, link.SuspendPrograms{}, haltTimeout, nil) // The pause is tried again either way.
		}
	}
}

// explainPause ends the link, so that whoever waits on the sandbox hears why at once.
func (s *Session) explainPause(b *box, why string) {
	var l *link.Link
	interrupted := false
	s.mu.Lock()
	switch {
	case s.box != b || b.pause == nil && why == "" || b.pause != nil && b.pause.Message == why:
	case why == "":
		b.pause, s.idle = nil, idleness{activeAt: s.sup.Now()}
		s.announce()
	default:
		interrupted = b.pause == nil && isWorking(b.agent)
		b.pause, l = s.notice(protocol.NoticeDisk, why), s.link
		s.announce()
	}
	s.mu.Unlock()
	if l != nil {
		_ = l.Close()
	}
	if interrupted && s.sup.OnAgent != nil {
		s.sup.OnAgent(s.Project.User, s.ID, protocol.AgentWaiting)
	}
}

func isWorking(agent *protocol.Agent) bool {
	return agent != nil && agent.State == protocol.AgentWorking
}

// pausedAgent is how the agent of a paused sandbox is shown. One that was working cannot say that it needs the user.
func pausedAgent(agent *protocol.Agent, pause *protocol.Notice) *protocol.Agent {
	if !isWorking(agent) {
		return agent
	}
	return &protocol.Agent{State: protocol.AgentWaiting, Message: "The session is paused over a limit on its disk.", Since: pause.At}
}
