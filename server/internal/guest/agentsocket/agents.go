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
	// maxAgents bounds those that are kept. The one that spoke longest ago makes way.
	maxAgents  = 64
	maxMessage = 200
)

// urgency orders the states. The most urgent stands for the sandbox.
var urgency = []protocol.AgentState{protocol.AgentDone, protocol.AgentWorking, protocol.AgentWaiting}

// Agents is what each agent last said of itself. It is here so that it outlasts the server.
type Agents struct {
	onChange func()

	mu    sync.Mutex
	all   []link.CallState // The latest last.
	shown *protocol.Agent
}

// Set takes an agent's word, and returns the answer.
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
	if a.show() {
		a.onChange()
	}
	return link.Done{}
}

// Now returns the same pointer until there is a change, and nil before any agent has spoken.
func (a *Agents) Now() *protocol.Agent {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, agent := range a.all {
		if agent.State != protocol.AgentDone && errors.Is(unix.Kill(agent.PID, 0), unix.ESRCH) {
			a.all[i].State, a.all[i].Message = protocol.AgentDone, "The agent ended before it had finished."
			a.all = append(slices.Delete(slices.Clone(a.all), i, i+1), a.all[i])
			break // Any other is found at the next look.
		}
	}
	a.show()
	return a.shown
}

// show needs a.mu.
func (a *Agents) show() (changed bool) {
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
