package dap

import (
	"context"
	"slices"
	"strings"

	godap "github.com/google/go-dap"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *session) stack(ctx context.Context, thread, from, count int) ([]godap.StackFrame, error) {
	args := godap.StackTraceArguments{ThreadId: thread}
	if s.capabilities.SupportsDelayedStackTraceLoading {
		args.StartFrame, args.Levels, from = from, count, 0
	}
	var body godap.StackTraceResponseBody
	err := s.call(ctx, "stackTrace", args, &body)
	return driver.Skip(body.StackFrames, from), err
}

func (s *session) Stack(ctx context.Context, thread, from, count int) (frames []driver.Frame, err error) {
	found, err := s.stack(ctx, thread, from, count)
	for _, f := range found[:min(count, len(found))] {
		frame := driver.Frame{
			DebugFrame: protocol.DebugFrame{Function: f.Name, Line: f.Line},
			Scopes:     func(ctx context.Context) ([]driver.Scope, error) { return s.scopes(ctx, f.Id) },
			Evaluate: func(ctx context.Context, expression string) (driver.Value, error) {
				v, err := s.evaluate(ctx, f.Id, expression, "repl")
				return s.valueOf(f.Id, v), err
			},
		}
		if f.Source != nil {
			frame.Path = f.Source.Path
		}
		frames = append(frames, frame)
	}
	return frames, err
}

// evaluate accepts noFrame. The purpose is the protocol's "context", which decides what an adapter allows and truncates.
func (s *session) evaluate(ctx context.Context, frame int, expression, purpose string) (godap.Variable, error) {
	var body godap.EvaluateResponseBody
	args := arguments{"expression": expression, "context": purpose}
	if frame != noFrame {
		args["frameId"] = frame
	}
	err := s.call(ctx, "evaluate", args, &body)
	return godap.Variable{
		Value: body.Result, Type: body.Type, VariablesReference: body.VariablesReference, IndexedVariables: body.IndexedVariables,
	}, err
}

const noFrame = -1

func (s *session) scopes(ctx context.Context, frame int) (scopes []driver.Scope, err error) {
	var body godap.ScopesResponseBody
	err = s.call(ctx, "scopes", arguments{"frameId": frame}, &body)
	for _, scope := range body.Scopes {
		kind := strings.ToLower(scope.PresentationHint + " " + scope.Name)
		scopes = append(scopes, driver.Scope{
			Value: s.valueOf(frame, godap.Variable{Name: scope.Name, VariablesReference: scope.VariablesReference}),
			Local: strings.Contains(kind, "local") || strings.Contains(kind, "argument"),
		})
	}
	if len(scopes) > 0 && !slices.ContainsFunc(scopes, func(scope driver.Scope) bool { return scope.Local }) {
		scopes[0].Local = true
	}
	return scopes, err
}

func (s *session) valueOf(frame int, v godap.Variable) driver.Value {
	value := driver.Value{Name: v.Name, Text: v.Value, Type: v.Type}
	if ref, indexed := v.VariablesReference, v.IndexedVariables; ref > 0 {
		value.Children = func(ctx context.Context, from, count int) (parts []driver.Value, err error) {
			args := godap.VariablesArguments{VariablesReference: ref}
			if indexed > 0 {
				if from >= indexed {
					return nil, nil
				}
				args.Filter, args.Start, args.Count, from = "indexed", from, min(count, indexed-from), 0
			}
			var body godap.VariablesResponseBody
			err = s.call(ctx, "variables", args, &body)
			rest := driver.Skip(body.Variables, from)
			for _, part := range rest[:min(count, len(rest))] {
				parts = append(parts, s.valueOf(frame, part))
			}
			return parts, err
		}
	}
	if s.completeValue != nil {
		s.completeValue(s, frame, v, &value)
	}
	return value
}
