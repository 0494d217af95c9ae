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

// breakpoints is what an adapter has been told.
type breakpoints struct {
	// sent is by path, and has those of functions under "". It belongs to Configure.
	sent map[string][]protocol.Breakpoint
	mode atomic.Pointer[protocol.ExceptionMode]
	// ours maps the adapter's id for a breakpoint to the session's.
	ours sync.Map
}

func (s *session) Configure(ctx context.Context, settings driver.Settings) (map[int]driver.Placement, error) {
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
	placed := map[int]driver.Placement{}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		if !slices.Equal(wanted[path], s.sent[path]) {
			if err := s.place(ctx, path, wanted[path], placed); err != nil {
				return placed, err
			}
		}
		if s.sent[path] = wanted[path]; wanted[path] == nil {
			delete(s.sent, path)
		}
	}
	if old := s.mode.Swap(&settings.Exceptions); (old == nil || *old != settings.Exceptions) && len(s.capabilities.ExceptionBreakpointFilters) > 0 {
		return placed, s.call(ctx, "setExceptionBreakpoints", arguments{"filters": s.filters(settings.Exceptions)}, nil)
	}
	return placed, nil
}

// lacks says why the adapter would not do all that a breakpoint asks.
func (s *session) lacks(b protocol.Breakpoint) string {
	switch has := s.capabilities; {
	case b.Function != "" && !has.SupportsFunctionBreakpoints:
		return "this debugger has no function breakpoints"
	case b.Condition != "" && !has.SupportsConditionalBreakpoints:
		return "this debugger has no conditions"
	case b.Log != "" && !has.SupportsLogPoints:
		return "this debugger has no log breakpoints"
	case b.Condition != "" && s.vet != nil:
		if err := s.vet(b.Condition); err != nil {
			return "the condition is malformed: " + err.Error()
		}
	}
	return ""
}

// place replaces the breakpoints of one file, or those of functions.
func (s *session) place(ctx context.Context, path string, wanted []protocol.Breakpoint, placed map[int]driver.Placement) error {
	var ids []int
	list := []arguments{}
	for _, b := range wanted {
		if lack := s.lacks(b); lack != "" {
			placed[b.ID] = driver.Placement{Problem: lack}
			continue
		}
		one := arguments{"name": b.Function, "line": b.Line, "condition": b.Condition, "logMessage": b.Log}
		maps.DeleteFunc(one, func(_ string, v any) bool { return v == "" || v == 0 })
		ids, list = append(ids, b.ID), append(list, one)
	}
	command, args := "setBreakpoints", arguments{"breakpoints": list, "source": godap.Source{Path: path}}
	if path == "" && !s.capabilities.SupportsFunctionBreakpoints {
		return nil
	} else if path == "" {
		command, args = "setFunctionBreakpoints", arguments{"breakpoints": list}
	}
	var body godap.SetBreakpointsResponseBody
	err := s.call(ctx, command, args, &body)
	refusal, refused := errors.AsType[*protocol.Error](err)
	if refused = refused && refusal.Code == protocol.CodeInvalid; err != nil && !refused {
		return err
	}
	for i, id := range ids {
		if refused {
			placed[id] = driver.Placement{Problem: refusal.Message}
		} else if i < len(body.Breakpoints) {
			placed[id] = placement(body.Breakpoints[i])
			s.ours.Store(body.Breakpoints[i].Id, id)
		}
	}
	return nil
}

func placement(b godap.Breakpoint) driver.Placement {
	if b.Verified {
		return driver.Placement{Verified: true}
	}
	return driver.Placement{Problem: b.Message}
}

func (s *session) moved(b godap.Breakpoint) {
	if found, ok := s.ours.Load(b.Id); ok {
		id, _ := found.(int)
		s.host.Placed(id, placement(b))
	}
}

var logPart = regexp.MustCompile(`\{(?:[^{}]|\{[^{}]*\})*\}|%`)

// asFormat is a log's text for an adapter that takes what is outside the braces for a format.
func asFormat(log string) string {
	return logPart.ReplaceAllStringFunc(log, func(part string) string {
		if part == "%" {
			return "%%"
		}
		return part
	})
}
