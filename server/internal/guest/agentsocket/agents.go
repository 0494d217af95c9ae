//go:build linux

package agentsocket

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxAgents bounds the agents that are tracked. The agent with the oldest report is evicted.
	maxAgents  = 64
	maxMessage = 200
)

// urgency orders the states from least to most urgent. The sandbox shows the most urgent state of any agent.
var urgency = []protocol.AgentState{protocol.AgentDone, protocol.AgentWorking, protocol.AgentWaiting}

// Agents holds the state that each agent last reported. The guest holds it so that it survives a restart of the server.
type Agents struct {
	onChange func()

	mu    sync.Mutex
	all   []link.CallState // The most recent report is last.
	shown *protocol.Agent
}

// Set records an agent's state, and returns the reply to the agent.
func (a *Agents) Set(state link.CallState) protocol.Message {
	if !slices.Contains(urgency, state.State) || state.PID < 1 {
		return protocol.Errorf(protocol.CodeInvalid, "the state must be working, waiting or done")
	}
	state.Message = protocol.Clip(strings.TrimSpace(protocol.Error{Message: state.Message}.Fit().Message), maxMessage)
	a.mu.Lock()
	defer a.mu.Unlock()
	same := func(other link.CallState) bool { return other.PID == state.PID }
	if at := slices.IndexFunc(a.all, same); at >= 0 && a.all[at].State == state.State && state.Message == "" {
		return link.Done{}
	}
	a.all = slices.DeleteFunc(a.all, same)
	a.all = append(a.all[max(len(a.all)+1-maxAgents, 0):], state)
	if a.updateShown() {
		a.onChange()
	}
	return link.Done{}
}

// Now returns the state that the sandbox shows, or nil before any agent has reported.
// It returns the same pointer until the state changes.
func (a *Agents) Now() *protocol.Agent {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, agent := range a.all {
		if agent.State != protocol.AgentDone && errors.Is(unix.Kill(agent.PID, 0), unix.ESRCH) {
			a.all[i].State, a.all[i].Message = protocol.AgentDone, "The agent ended before it had finished."
			a.all = append(slices.Delete(slices.Clone(a.all), i, i+1), a.all[i])
			break // The next call finds any other agent that has exited.
		}
	}
	a.updateShown()
	return a.shown
}

// updateShown recomputes a.shown. The caller must hold a.mu.
func (a *Agents) updateShown() (changed bool) {
	var first link.CallState
	for _, agent := range a.all {
		if slices.Index(urgency, agent.State) >= slices.Index(urgency, first.State) {
			first = agent
		}
	}
	if first.State == "" || a.shown != nil && a.shown.State == first.State && a.shown.Message == first.Message {
		return false
	}
	a.shown = &protocol.Agent{State: first.State, Message: first.Message, Since: time.Now().UTC().Truncate(time.Millisecond)}
	return true
}
