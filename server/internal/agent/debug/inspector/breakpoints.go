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

// breakpoints is what a program has been told.
type breakpoints struct {
	// compiler is on Module._compile, and fatal on the handler of what nothing has caught.
	compiler, fatal trap

	configMu  sync.Mutex
	wanted    map[protocol.Breakpoint]*breakpointSpec
	installed map[filePosition]*inspectorBreakpoint
	mode      protocol.ExceptionMode
	childPipe *hookPipe
	// childEnvSet says that the program has heard whether it has a door.
	childEnvSet bool
}

// filePosition is a place in a file.
type filePosition struct {
	file string
	sourcemap.Position
}

// breakpointSpec is a breakpoint as places in sources, and the code that says whether to stop there.
type breakpointSpec struct {
	positions          []filePosition
	condition, problem string
}

// inspectorBreakpoint is one of the inspector's breakpoints, which allows one at a place.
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
		if wanted[b] = s.wanted[b]; wanted[b] == nil {
			wanted[b] = s.specOf(ctx, b)
		}
	}
	s.wanted = wanted
	return s.reconcile(ctx)
}

// setExceptionMode also traps what the engine would not stop for: an overflow of the stack, and an
// exception of a module's top level, which Node catches and throws again.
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
		err = errors.Join(s.call(ctx, "Runtime.evaluate", internalEval("void Function("+quote(w.condition)+")"), &compiled), compiled.thrown())
	}
	if err != nil {
		return &breakpointSpec{problem: err.Error()}
	}
	return w
}

var inBraces = regexp.MustCompile(`\{(?:[^{}]|\{[^{}]*\})+\}`)

// condition is code that does a breakpoint's logging, and is true if the program is to stop.
// A condition that throws says so, and counts as true.
func condition(b protocol.Breakpoint) string {
	test := "true"
	if b.Condition != "" {
		const guarded = `(() => { try { return (%s` + "\n" + `) } catch (e) { %s("carrel: the condition of breakpoint %d failed: " + e); return true } })()`
		test = fmt.Sprintf(guarded, b.Condition, logBinding, b.ID)
	}
	if b.Log == "" {
		return test
	}
	const show = `(() => { try { return (v => typeof v === "object" && !(v instanceof Error) ? JSON.stringify(v) : String(v))((%s` + "\n" + `)) } catch (e) { return String(e) } })()`
	text, at := "", 0
	for _, span := range inBraces.FindAllStringIndex(b.Log, -1) {
		text, at = text+quote(b.Log[at:span[0]])+" + "+fmt.Sprintf(show, b.Log[span[0]+1:span[1]-1])+" + ", span[1]
	}
	return fmt.Sprintf("%s && %s(%s)", test, logBinding, text+quote(b.Log[at:]))
}

// generated returns the places in scripts for one in a source.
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
	// A loader gives what it compiles the name of the source.
	if m, mapped := s.maps[at.file]; !mapped || !m.Has(at.file) {
		positions = append(positions, at)
	}
	return positions
}

// reconcile makes the inspector's breakpoints those that are wanted. It needs s.placing.
func (s *session) reconcile(ctx context.Context) (map[int]driver.BreakpointStatus, error) {
	statuses, now, conditions := map[int]driver.BreakpointStatus{}, map[filePosition]*inspectorBreakpoint{}, map[filePosition][]string{}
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
		if slices.Sort(conditions[at]); !slices.Equal(conditions[at], []string{"true"}) {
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
			failed = s.call(ctx, "Debugger.setBreakpointByUrl", params{"urlRegex": urlPattern(at.file), "lineNumber": at.Line, "columnNumber": at.Column, "condition": in.condition}, &set)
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

// sourceMapLoaded follows a new source map.
func (s *session) sourceMapLoaded(file string, m *sourcemap.Map) {
	s.configMu.Lock()
	defer s.configMu.Unlock()
	for _, w := range s.wanted {
		if slices.ContainsFunc(w.positions, func(at filePosition) bool { return at.file == file || m.Has(at.file) }) {
			statuses, _ := s.reconcile(s.lifetime) // It fails only with the connection.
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
