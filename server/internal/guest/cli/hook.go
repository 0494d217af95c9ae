//go:build linux

package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxEvent bounds a hook's input, which may hold a whole file.
	maxEvent   = 64 << 20
	endTimeout = 3 * time.Second
)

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

// event is one of Claude Code's.
type event struct {
	Name         string `json:"hook_event_name"`
	Conversation string `json:"session_id"`
	Prompt       string `json:"prompt"`
	Notification string `json:"notification_type"`
	Message      string `json:"message"`
	Reply        string `json:"last_assistant_message"`
	WentOn       bool   `json:"stop_hook_active"`
	Interrupted  bool   `json:"is_interrupt"`
}

func (sh Shell) hook([]string) error {
	var e event
	if err := json.NewDecoder(io.LimitReader(sh.In, maxEvent)).Decode(&e); err != nil {
		return fmt.Errorf("reading the hook's event: %w", err)
	}
	e.Conversation = protocol.Clip(e.Conversation, 200)
	switch {
	case e.Name == "UserPromptSubmit":
		return sh.beginTurn(e)
	case e.Name == "Stop", e.Name == "StopFailure":
		return sh.endTurn(e, cmp.Or(e.Reply, map[string]string{"StopFailure": "The turn ended with an error."}[e.Name]))
	// A turn that the user interrupts has no Stop.
	case e.Interrupted, e.Notification == "idle_prompt":
		return sh.endTurn(e, "")
	case e.Name == "SessionEnd":
		_ = sh.tell(link.CallTurn{Conversation: e.Conversation, Ended: true}) // The Timeline shows a failure.
	case e.Name == "PostToolUse", e.Name == "PostToolUseFailure":
		return sh.setState(protocol.AgentWorking, "")
	case e.Notification == "permission_prompt", e.Notification == "elicitation_dialog":
		return sh.setState(protocol.AgentWaiting, e.Message)
	}
	return nil
}

// beginTurn never holds up a turn for good: if it cannot be undone, the user is told and it goes on.
func (sh Shell) beginTurn(e event) error {
	// The state goes first, since Claude Code ends a hook whose checkpoint is slow.
	stateErr := sh.setState(protocol.AgentWorking, "")
	var warning string
	if l, err := sh.call(link.CallTurn{Conversation: e.Conversation, Prompt: protocol.Clip(e.Prompt, protocol.MaxLabel)}); err != nil {
		warning = "Carrel took no checkpoint before this turn: " + err.Error()
	} else if _ = l.Close(); l.Warning != "" {
		warning = "Carrel: " + l.Warning
	}
	if warning != "" {
		_ = json.NewEncoder(sh.Out).Encode(map[string]string{"systemMessage": warning})
	}
	return stateErr
}

// endTurn says "done" after the checkpoint, so that what the user then edits is not the turn's. It does not wait for a slow one.
func (sh Shell) endTurn(e event, reply string) error {
	taken := make(chan struct{})
	go func() {
		defer close(taken)
		_ = sh.tell(link.CallTurn{Conversation: e.Conversation, Ended: true, Continued: e.WentOn}) // The Timeline shows a failure.
	}()
	select {
	case <-taken:
	case <-time.After(endTimeout):
	}
	err := sh.setState(protocol.AgentDone, reply)
	<-taken
	return err
}
