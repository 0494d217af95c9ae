package inspector

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxFrames bounds the frames that are kept of a stack. The inspector sends them all, even after an endless recursion.
	maxFrames = 1000
	// maxMoves bounds the statements that one step passes, as in a loop on one line.
	maxMoves = 500
	// idleFile names the script in which a program is paused if it was running no code.
	idleFile = "idle"
)

type callFrame struct {
	CallFrameID, FunctionName string
	Location                  location
	ScopeChain                []scope
	This, ReturnValue         remoteObject
}

// at returns the frame's location. For a frame that is returning a value, it moves back into the return statement:
// the inspector's location is just after the statement, which in minified code maps to the source's closing brace.
func (f callFrame) at() location {
	if f.ReturnValue.Type != "" && f.ReturnValue.Type != "undefined" && f.Location.ColumnNumber > 0 {
		f.Location.ColumnNumber--
	}
	return f.Location
}

// pause is the event Debugger.paused.
type pause struct {
	frames []callFrame
	depth  int
	reason string
	hit    []string
	thrown remoteObject
	// evaluated is true once an expression has run during this pause.
	evaluated atomic.Bool
}

// readPause decodes the event, even if the message was truncated.
func readPause(message []byte) *pause {
	p, in := &pause{}, json.NewDecoder(bytes.NewReader(message))
	next := func(into any) bool {
		var raw json.RawMessage
		return in.Decode(&raw) == nil && (into == nil || driver.Decode(raw, into) == nil)
	}
	for token, err := in.Token(); err == nil; token, err = in.Token() {
		switch token {
		case "callFrames":
			for _, _ = in.Token(); in.More(); p.depth++ {
				var frame any
				if len(p.frames) < maxFrames && in.InputOffset() < driver.MaxMessage/8 {
					p.frames = append(p.frames, callFrame{})
					frame = &p.frames[len(p.frames)-1]
				}
				if !next(frame) {
					return p
				}
			}
		case "reason":
			next(&p.reason)
		case "hitBreakpoints":
			next(&p.hit)
		case "data":
			next(&p.thrown)
		}
	}
	return p
}

// step is a step in progress, and where it began.
type step struct {
	kind               protocol.StepKind
	file               string
	line, depth, moves int
	// interrupted is true if a trap stopped the program during the step, which makes the inspector forget the step.
	interrupted bool
}

var resumeMethods = map[protocol.StepKind]string{
	"":                "Debugger.resume",
	protocol.StepOver: "Debugger.stepOver",
	protocol.StepInto: "Debugger.stepInto",
	protocol.StepOut:  "Debugger.stepOut",
}

// handlePause reports a stop, or resumes the program if the pause was only for the debugger's own purposes.
func (s *session) handlePause(p *pause) {
	compiling, fatal := s.compiler.wasHit(p), s.fatal.wasHit(p)
	if compiling {
		s.mapCompiled(p.frames[0])
	} else if fatal {
		var argument evalResult
		query := params{"callFrameId": p.frames[0].CallFrameID, "expression": "er"}
		_ = s.call(s.lifetime, "Debugger.evaluateOnCallFrame", query, &argument)
		p.thrown = argument.Result
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	reason, move := driver.AtPause, ""
	switch {
	case compiling || p.reason == "instrumentation":
		move = resumeMethods[""]
		if s.pausing || s.step != nil && s.step.kind == protocol.StepInto {
			move = resumeMethods[protocol.StepInto]
		} else if s.step != nil && compiling {
			move, s.step.interrupted = resumeMethods[protocol.StepOut], true
		}
	case fatal && p.thrown.summary() == s.lastThrown:
		move = resumeMethods[""]
	case fatal || p.reason == "exception" || p.reason == "promiseRejection":
		reason, s.lastThrown = driver.AtException, p.thrown.summary()
	case len(p.hit) > 0 || s.step == nil && !s.pausing:
		reason = driver.AtBreakpoint
	case s.step != nil && !s.pausing:
		reason, move = driver.AtStep, s.nextStepMethod(p)
	}
	if move != "" {
		s.send(move, nil).Discard()
		return
	}
	s.stop, s.step, s.pausing = p, nil, false
	s.host.Stopped(driver.Stop{Reason: reason, Thread: mainThread})
}

// nextStepMethod returns the method that continues a step, or "" if the step is complete. The inspector steps by
// statements of the generated code, but a user steps by lines of the source. The caller must hold s.mu.
func (s *session) nextStepMethod(p *pause) string {
	step := s.step
	step.moves++
	if step.moves > maxMoves || len(p.frames) == 0 {
		return ""
	}
	file, line, synthetic := s.sourceLocation(p.frames[0].at())
	switch {
	case step.interrupted && (p.depth > step.depth || p.depth == step.depth && step.kind == protocol.StepOut):
		return resumeMethods[protocol.StepOut]
	case !synthetic && (p.depth != step.depth || file != step.file || line != step.line):
		return ""
	case step.kind == protocol.StepInto:
		return resumeMethods[protocol.StepInto]
	}
	return resumeMethods[protocol.StepOver]
}

// mapCompiled loads the map of the file that Module._compile was given.
func (s *session) mapCompiled(frame callFrame) {
	const code = `[arguments[1], arguments[0].slice(arguments[0].lastIndexOf("sourceMappingURL=")).match(/=(\S*)/)[1]]`
	var found struct{ Result struct{ Value [2]string } }
	query := params{"callFrameId": frame.CallFrameID, "expression": code, "returnByValue": true}
	if s.call(s.lifetime, "Debugger.evaluateOnCallFrame", query, &found) == nil {
		s.loadMap(found.Result.Value[0], found.Result.Value[1])
	}
}

var errRunning = protocol.Errorf(protocol.CodeConflict, "the program is running")

func (s *session) paused() (*pause, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stop == nil {
		return nil, errRunning
	}
	return s.stop, nil
}

func (s *session) Resume(ctx context.Context, _ int, kind protocol.StepKind) error {
	s.mu.Lock()
	if p := s.stop; p != nil && kind != "" && len(p.frames) > 0 {
		s.step = &step{kind: kind, depth: p.depth}
		s.step.file, s.step.line, _ = s.sourceLocation(p.frames[0].at())
	}
	s.stop = nil
	s.mu.Unlock()
	s.send("Runtime.releaseObjectGroup", params{"objectGroup": objectGroup}).Discard()
	return s.call(ctx, resumeMethods[kind], nil, nil)
}

// Pause stops the program. An idle program would never stop, so after a moment it is given a statement to stop in.
func (s *session) Pause(ctx context.Context) error {
	s.mu.Lock()
	s.pausing = s.stop == nil
	s.mu.Unlock()
	time.AfterFunc(250*time.Millisecond, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.pausing {
			s.send("Runtime.evaluate", params{"expression": "debugger\n//# sourceURL=" + idleFile}).Discard()
		}
	})
	return s.call(ctx, "Debugger.pause", nil, nil)
}

// Stack leaves out Node's own frames, unless there are no others.
func (s *session) Stack(_ context.Context, thread, from, _ int) ([]driver.Frame, error) {
	p, err := s.paused()
	if err != nil {
		return nil, err
	}
	if thread != mainThread {
		return nil, protocol.Errorf(protocol.CodeNotFound, "only thread %d of a Node.js program is debugged", mainThread)
	}
	var all, userFrames []driver.Frame
	for _, f := range p.frames {
		frame := driver.Frame{
			Scopes: func(context.Context) ([]driver.Scope, error) { return s.scopes(p, f), nil },
			Evaluate: func(ctx context.Context, expression string) (driver.Value, error) {
				p.evaluated.Store(true)
				return s.evaluate(ctx, f, expression)
			},
		}
		frame.Function = cmp.Or(f.FunctionName, "(anonymous)")
		frame.Path, frame.Line, _ = s.sourceLocation(f.at())
		if frame.Path == idleFile {
			frame.DebugFrame = protocol.DebugFrame{Function: "(idle)"}
		}
		all = append(all, frame)
		if !strings.HasPrefix(frame.Path, "node:") {
			userFrames = append(userFrames, frame)
		}
	}
	if len(userFrames) == 0 {
		userFrames = all
	}
	return driver.Skip(userFrames, from), nil
}

func (s *session) Exception(context.Context, int) (protocol.DebugException, error) {
	p, err := s.paused()
	if err != nil {
		return protocol.DebugException{}, err
	}
	if p.thrown.Subtype != "error" {
		return protocol.DebugException{Type: p.thrown.kind(), Message: p.thrown.text()}, nil
	}
	message, _, _ := strings.Cut(p.thrown.Description, "\n    at ")
	if name, rest, found := strings.Cut(message, ": "); found && !strings.Contains(name, " ") {
		message = rest
	}
	return protocol.DebugException{Type: p.thrown.ClassName, Message: message, Trace: p.thrown.Description}, nil
}
