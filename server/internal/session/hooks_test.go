//go:build linux

package session

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestAPausedAgentIsWaitingForTheUser(t *testing.T) {
	f := newFixture(t)
	var told []protocol.AgentState
	f.open(Hooks{AgentChanged: func(_ *Session, state protocol.AgentState) { told = append(told, state) }})
	s := f.start()
	sb := s.currentSandbox()
	s.update(func() { sb.agent = &protocol.Agent{State: protocol.AgentWorking} })
	for _, step := range []struct {
		reason string
		want   protocol.AgentState
	}{{"", protocol.AgentWorking}, {"full", protocol.AgentWaiting}, {"fuller", protocol.AgentWaiting}, {"", protocol.AgentWorking}} {
		sb.active().ShowPause(step.reason)
		if agent := s.View().Session.Agent; agent.State != step.want {
			t.Errorf("paused over %q, the agent is %+v", step.reason, agent)
		}
	}
	if !slices.Equal(told, []protocol.AgentState{protocol.AgentWaiting}) {
		t.Errorf("the webhook was told %q", told)
	}
}

func TestHooksRunInTheOrderOfTheLifecycle(t *testing.T) {
	f := newFixture(t)
	var mu sync.Mutex
	var events []string
	note := func(event string) error {
		mu.Lock()
		defer mu.Unlock()
		events = slices.Compact(append(events, event))
		return nil
	}
	serving, served := make(chan struct{}, 10), make(chan struct{}, 10)
	f.open(Hooks{
		Admit:   func(context.Context, store.Project) error { return note("admit") },
		Prepare: func(context.Context, Active, *link.Link) error { return note("prepare") },
		Attach:  func(Active, *link.Link) error { return note("attach") },
		Report:  func(Active, *link.Status) { _ = note("report") },
		Serve: func(ctx context.Context, _ Active, _ *link.Link) {
			serving <- struct{}{}
			<-ctx.Done()
			served <- struct{}{}
		},
		Stopping: func(Active, *link.Link) { _ = note("stopping") },
		Removed:  func(*Session) { _ = note("removed") },
	})
	s := f.start()
	<-serving
	testenv.Check(t, s.Remove(t.Context()))
	<-served
	mu.Lock()
	defer mu.Unlock()
	// The guest may report again at any time, and may even link again as it shuts down.
	later := slices.DeleteFunc(slices.Clone(events[4:]), func(event string) bool { return event == "report" || event == "attach" })
	if got := strings.Join(slices.Concat(events[:4], later), " "); got != "admit prepare attach report stopping removed" {
		t.Errorf("got %s", got)
	}
}

func TestAHookThatFailsLeavesNoSandbox(t *testing.T) {
	f := newFixture(t)
	failure := errors.New("the hook failed")
	for name, hooks := range map[string]Hooks{
		"admit":   {Admit: func(context.Context, store.Project) error { return failure }},
		"prepare": {Prepare: func(context.Context, Active, *link.Link) error { return failure }},
		"attach":  {Attach: func(Active, *link.Link) error { return failure }},
	} {
		f.open(hooks)
		_, err := f.sup.CreateAndStart(Request{Project: f.Project("alice")})
		if err == nil || !strings.Contains(err.Error(), failure.Error()) || len(f.Containers()) > 0 || len(f.sup.All()) > 0 {
			t.Errorf("%s: got %v, the containers %v and the sessions %v", name, err, f.Containers(), f.sup.All())
		}
	}
}
