//go:build linux

package inside

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxEvent bounds a hook's input, which may hold a whole file.
const maxEvent = 64 << 20

func (sh Shell) agent(args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	return sh.setState(protocol.AgentState(args[0]), strings.Join(args[1:], " "))
}

func (sh Shell) setState(state protocol.AgentState, message string) error {
	return sh.tell(link.CallState{PID: agentPID(), State: state, Message: protocol.Clip(message, 200)})
}

// agentPID is that of the nearest ancestor that is more than a "sh -c".
func agentPID() int {
	pid := os.Getppid()
	for {
		argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		rest, _, _ = strings.Cut(rest, "\n")
		parent, _ := strconv.Atoi(rest)
		program, options, _ := strings.Cut(string(argv), "\x00")
		if !strings.HasSuffix(program, "sh") || !strings.HasPrefix(options, "-c\x00") || parent < 1 {
			return pid
		}
		pid = parent
	}
}

// hook takes one event of Claude Code's. It never holds up a turn for good: if there can be
// no checkpoint, the user is told and the turn goes on.
func (sh Shell) hook([]string) error {
	var event struct {
		Name         string `json:"hook_event_name"`
		Prompt       string `json:"prompt"`
		Notification string `json:"notification_type"`
		Message      string `json:"message"`
		Reply        string `json:"last_assistant_message"`
	}
	if err := json.NewDecoder(io.LimitReader(sh.In, maxEvent)).Decode(&event); err != nil {
		return fmt.Errorf("reading the hook's event: %w", err)
	}
	// The state goes first, since Claude Code ends a hook whose checkpoint is slow.
	switch event.Name {
	case "UserPromptSubmit":
		err := sh.setState(protocol.AgentWorking, "")
		if err := sh.tell(link.CallTurn{Prompt: protocol.Clip(event.Prompt, protocol.MaxLabel)}); err != nil {
			_ = json.NewEncoder(sh.Out).Encode(map[string]string{"systemMessage": "Carrel took no checkpoint before this turn: " + err.Error()})
		}
		return err
	case "PostToolUse", "PostToolUseFailure":
		return sh.setState(protocol.AgentWorking, "")
	case "Stop", "StopFailure":
		err := sh.setState(protocol.AgentDone, cmp.Or(event.Reply, map[string]string{"StopFailure": "The turn ended with an error."}[event.Name]))
		_ = sh.tell(link.CallTurn{Ended: true}) // The Timeline shows a failure.
		return err
	case "Notification":
		switch event.Notification {
		case "permission_prompt", "elicitation_dialog":
			return sh.setState(protocol.AgentWaiting, event.Message)
		case "idle_prompt": // A turn that the user interrupts has no Stop.
			return sh.setState(protocol.AgentDone, "")
		}
	}
	return nil
}
