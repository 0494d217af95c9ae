package dap

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	godap "github.com/google/go-dap"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

// breakpoints records what an adapter has been sent.
type breakpoints struct {
	// sent is keyed by path, with function breakpoints under "". Only Configure uses it.
	sent map[string][]protocol.Breakpoint
	// mode is nil until the first call of Configure.
	mode atomic.Pointer[protocol.ExceptionMode]
	// ownIDs maps the adapter's id for a breakpoint to Carrel's id.
	ownIDs sync.Map
}

func (s *session) Configure(ctx context.Context, settings driver.Settings) (map[int]driver.BreakpointStatus, error) {
	wanted := map[string][]protocol.Breakpoint{}
	for path := range s.sent {
		wanted[path] = nil
	}
	for _, b := range settings.Breakpoints {
		wanted[b.Path] = append(wanted[b.Path], b)
	}
	if s.sent == nil {
		s.sent = map[string][]protocol.Breakpoint{}
	}
	statuses := map[int]driver.BreakpointStatus{}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		if !slices.Equal(wanted[path], s.sent[path]) {
			if err := s.setBreakpoints(ctx, path, wanted[path], statuses); err != nil {
				return statuses, err
			}
		}
		s.sent[path] = wanted[path]
		if wanted[path] == nil {
			delete(s.sent, path)
		}
	}
	old := s.mode.Swap(&settings.Exceptions)
	if (old == nil || *old != settings.Exceptions) && len(s.capabilities.ExceptionBreakpointFilters) > 0 {
		return statuses, s.call(ctx, "setExceptionBreakpoints", arguments{"filters": s.filters(settings.Exceptions)}, nil)
	}
	return statuses, nil
}

// whyUnsupported says why the adapter cannot do all that a breakpoint asks. It returns "" if the adapter can.
func (s *session) whyUnsupported(b protocol.Breakpoint) string {
	switch has := s.capabilities; {
	case b.Function != "" && !has.SupportsFunctionBreakpoints:
		return "this debugger has no function breakpoints"
	case b.Condition != "" && !has.SupportsConditionalBreakpoints:
		return "this debugger has no conditions"
	case b.Log != "" && !has.SupportsLogPoints:
		return "this debugger has no log breakpoints"
	case b.Condition != "" && s.checkCondition != nil:
		if err := s.checkCondition(b.Condition); err != nil {
			return "the condition is malformed: " + err.Error()
		}
	}
	return ""
}

// setBreakpoints replaces the breakpoints of one file, or the function breakpoints if path is empty. It adds to statuses.
func (s *session) setBreakpoints(
	ctx context.Context, path string, wanted []protocol.Breakpoint, statuses map[int]driver.BreakpointStatus,
) error {
	var ids []int
	list := []arguments{}
	for _, b := range wanted {
		if reason := s.whyUnsupported(b); reason != "" {
			statuses[b.ID] = driver.BreakpointStatus{Problem: reason}
			continue
		}
		one := arguments{"name": b.Function, "line": b.Line, "condition": b.Condition, "logMessage": b.Log}
		maps.DeleteFunc(one, func(_ string, v any) bool { return v == "" || v == 0 })
		ids, list = append(ids, b.ID), append(list, one)
	}
	command, args := "setBreakpoints", arguments{"breakpoints": list, "source": godap.Source{Path: path}}
	if path == "" {
		if !s.capabilities.SupportsFunctionBreakpoints {
			return nil
		}
		command, args = "setFunctionBreakpoints", arguments{"breakpoints": list}
	}
	var body godap.SetBreakpointsResponseBody
	err := s.call(ctx, command, args, &body)
	refusal, ok := errors.AsType[*protocol.Error](err)
	refused := ok && refusal.Code == protocol.CodeInvalid
	if err != nil && !refused {
		return err
	}
	for i, id := range ids {
		if refused {
			statuses[id] = driver.BreakpointStatus{Problem: refusal.Message}
		} else if i < len(body.Breakpoints) {
			statuses[id] = statusOf(body.Breakpoints[i])
			s.ownIDs.Store(body.Breakpoints[i].Id, id)
		}
	}
	return nil
}

func statusOf(b godap.Breakpoint) driver.BreakpointStatus {
	if b.Verified {
		return driver.BreakpointStatus{Verified: true}
	}
	return driver.BreakpointStatus{Problem: b.Message}
}

func (s *session) breakpointChanged(b godap.Breakpoint) {
	if found, ok := s.ownIDs.Load(b.Id); ok {
		id, _ := found.(int)
		s.host.BreakpointChanged(id, statusOf(b))
	}
}

var logPart = regexp.MustCompile(`\{(?:[^{}]|\{[^{}]*\})*\}|%`)

// escapePercent escapes a log message for an adapter that treats the text outside braces as a printf format.
func escapePercent(log string) string {
	return logPart.ReplaceAllStringFunc(log, func(part string) string {
		if part == "%" {
			return "%%"
		}
		return part
	})
}
