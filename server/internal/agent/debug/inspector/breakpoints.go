package inspector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/agent/debug/sourcemap"
	"github.com/carrel-dev/carrel/server/protocol"
)

// breakpoints records what a program's inspector has been sent.
type breakpoints struct {
	// compiler is a trap on Module._compile, and fatal a trap on Node's handler of uncaught exceptions.
	compiler, fatal trap

	// configMu guards the rest.
	configMu  sync.Mutex
	wanted    map[protocol.Breakpoint]*breakpointSpec
	installed map[filePosition]*inspectorBreakpoint
	mode      protocol.ExceptionMode
	childPipe *hookPipe
	// childEnvSet is true once the program's environment has been set to match childPipe.
	childEnvSet bool
}

// filePosition is a position in a file.
type filePosition struct {
	file string
	sourcemap.Position
}

// breakpointSpec is a breakpoint as positions in source files, and the code that decides whether to stop there.
type breakpointSpec struct {
	positions          []filePosition
	condition, problem string
}

// inspectorBreakpoint is a breakpoint in the inspector. The inspector allows only one at a position, so it may serve several of Carrel's.
type inspectorBreakpoint struct {
	id, condition string
	ownIDs        []int
	resolved      bool
}

func (s *session) Configure(ctx context.Context, settings driver.Settings) (map[int]driver.BreakpointStatus, error) {
	s.configMu.Lock()
	defer s.configMu.Unlock()
	if err := s.setFollowChildren(ctx, settings.AutoAttach); err != nil {
		return nil, err
	}
	if s.mode != settings.Exceptions {
		if err := s.setExceptionMode(ctx, settings.Exceptions); err != nil {
			return nil, err
		}
		s.mode = settings.Exceptions
	}
	wanted := map[protocol.Breakpoint]*breakpointSpec{}
	for _, b := range settings.Breakpoints {
		wanted[b] = s.wanted[b]
		if wanted[b] == nil {
			wanted[b] = s.specOf(ctx, b)
		}
	}
	s.wanted = wanted
	return s.reconcile(ctx)
}

// setExceptionMode also traps the exceptions that V8 would not stop for: a stack overflow, and an exception
// at a module's top level, which Node catches and throws again.
func (s *session) setExceptionMode(ctx context.Context, mode protocol.ExceptionMode) (err error) {
	if set := s.fatal.Load(); set == nil && mode != protocol.ExceptionsNone {
		err = s.setTrap(ctx, &s.fatal, "process._fatalException", "")
	} else if set != nil && mode == protocol.ExceptionsNone {
		err = s.call(ctx, "Debugger.removeBreakpoint", params{"breakpointId": *set}, nil)
		s.fatal.Store(nil)
	}
	return cmp.Or(err, s.call(ctx, "Debugger.setPauseOnExceptions", params{"state": mode}, nil))
}

func (s *session) specOf(ctx context.Context, b protocol.Breakpoint) *breakpointSpec {
	w := &breakpointSpec{positions: []filePosition{{b.Path, sourcemap.Position{Line: int32(b.Line - 1)}}}, condition: condition(b)}
	var compiled evalResult
	var err error
	if b.Function != "" {
		w.positions, err = declarations(ctx, s.host.Sandbox, b.Function)
	}
	if err == nil && w.condition != "true" {
		check := internalEval("void Function(" + quote(w.condition) + ")")
		err = errors.Join(s.call(ctx, "Runtime.evaluate", check, &compiled), compiled.thrown())
	}
	if err != nil {
		return &breakpointSpec{problem: err.Error()}
	}
	return w
}

var inBraces = regexp.MustCompile(`\{(?:[^{}]|\{[^{}]*\})+\}`)

// condition returns JavaScript that does a breakpoint's logging, and is true if the program should stop.
// A condition that throws logs its error, and counts as true.
func condition(b protocol.Breakpoint) string {
	test := "true"
	if b.Condition != "" {
		const guarded = `(() => { try { return (%s` + "\n" +
			`) } catch (e) { %s("carrel: the condition of breakpoint %d failed: " + e); return true } })()`
		test = fmt.Sprintf(guarded, b.Condition, logBinding, b.ID)
	}
	if b.Log == "" {
		return test
	}
	const show = `(() => { try { return (v => typeof v === "object" && !(v instanceof Error) ? JSON.stringify(v) : String(v))((%s` +
		"\n" + `)) } catch (e) { return String(e) } })()`
	text, at := "", 0
	for _, span := range inBraces.FindAllStringIndex(b.Log, -1) {
		text += quote(b.Log[at:span[0]]) + " + " + fmt.Sprintf(show, b.Log[span[0]+1:span[1]-1]) + " + "
		at = span[1]
	}
	return fmt.Sprintf("%s && %s(%s)", test, logBinding, text+quote(b.Log[at:]))
}

// generated returns the positions in scripts that correspond to a position in a source file.
func (s *scripts) generated(at filePosition) (positions []filePosition) {
	s.scriptsMu.Lock()
	defer s.scriptsMu.Unlock()
	for file, m := range s.maps {
		if m.Has(at.file) {
			if position, found := m.Generated(at.file, at.Position); found {
				positions = append(positions, filePosition{file, position})
			}
		}
	}
	// A loader names a compiled script after its source. Only the map's positions are right for such a script.
	if m, mapped := s.maps[at.file]; !mapped || !m.Has(at.file) {
		positions = append(positions, at)
	}
	return positions
}

// reconcile makes the inspector's breakpoints match s.wanted. The caller must hold s.configMu.
func (s *session) reconcile(ctx context.Context) (map[int]driver.BreakpointStatus, error) {
	statuses := map[int]driver.BreakpointStatus{}
	now, conditions := map[filePosition]*inspectorBreakpoint{}, map[filePosition][]string{}
	for b, w := range s.wanted {
		statuses[b.ID] = driver.BreakpointStatus{Problem: w.problem}
		for _, source := range w.positions {
			for _, at := range s.generated(source) {
				if now[at] == nil {
					now[at] = &inspectorBreakpoint{}
				}
				if !slices.Contains(now[at].ownIDs, b.ID) {
					now[at].ownIDs, conditions[at] = append(now[at].ownIDs, b.ID), append(conditions[at], w.condition)
				}
			}
		}
	}
	for at, in := range now {
		slices.Sort(conditions[at])
		if !slices.Equal(conditions[at], []string{"true"}) {
			in.condition = "[" + strings.Join(conditions[at], ", ") + "].some(Boolean)"
		}
	}
	var failed error
	for at, old := range s.installed {
		if in := now[at]; in != nil && in.condition == old.condition && old.id != "" {
			in.id, in.resolved = old.id, old.resolved
		} else if failed == nil {
			failed = s.call(ctx, "Debugger.removeBreakpoint", params{"breakpointId": old.id}, nil)
		}
	}
	s.installed = now
	for at, in := range now {
		if in.id == "" && failed == nil {
			var set struct {
				BreakpointID string
				Locations    []struct{}
			}
			failed = s.call(ctx, "Debugger.setBreakpointByUrl", params{
				"urlRegex": urlPattern(at.file), "lineNumber": at.Line, "columnNumber": at.Column, "condition": in.condition,
			}, &set)
			in.id, in.resolved = set.BreakpointID, len(set.Locations) > 0
		}
		for _, id := range in.ownIDs {
			statuses[id] = driver.BreakpointStatus{Verified: in.resolved || statuses[id].Verified}
		}
	}
	return statuses, failed
}

// urlPattern matches a file's URL, however much of it Node has escaped.
func urlPattern(file string) string {
	var pattern strings.Builder
	for _, c := range file {
		if plain := regexp.QuoteMeta(string(c)); c == '/' || c == '.' || 'a' <= c && c <= 'z' {
			pattern.WriteString(plain)
		} else {
			fmt.Fprintf(&pattern, "(?:%s|%%%s)", plain, strings.ReplaceAll(fmt.Sprintf("% X", string(c)), " ", "%"))
		}
	}
	return "^(?:file://)?" + pattern.String() + "(?:[?#].*)?$"
}

// sourceMapLoaded moves the breakpoints that a new source map affects.
func (s *session) sourceMapLoaded(file string, m *sourcemap.Map) {
	s.configMu.Lock()
	defer s.configMu.Unlock()
	for _, w := range s.wanted {
		if slices.ContainsFunc(w.positions, func(at filePosition) bool { return at.file == file || m.Has(at.file) }) {
			statuses, _ := s.reconcile(s.lifetime) // It fails only if the connection is broken, which the reader reports.
			for id, p := range statuses {
				s.host.BreakpointChanged(id, p)
			}
			return
		}
	}
}

func (s *session) markResolved(id string) {
	s.configMu.Lock()
	defer s.configMu.Unlock()
	for _, in := range s.installed {
		if in.id == id {
			in.resolved = true
			for _, id := range in.ownIDs {
				s.host.BreakpointChanged(id, driver.BreakpointStatus{Verified: true})
			}
		}
	}
}
