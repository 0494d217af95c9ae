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

	placing sync.Mutex
	wanted  map[protocol.Breakpoint]*wish
	set     map[spot]*installed
	mode    protocol.ExceptionMode
	door    *door
	// told says that the program has heard whether it has a door.
	told bool
}

// spot is a place in a file.
type spot struct {
	file string
	sourcemap.Position
}

// wish is a breakpoint as places in sources, and the code that says whether to stop there.
type wish struct {
	spots              []spot
	condition, problem string
}

// installed is one of the inspector's breakpoints, which allows one at a place.
type installed struct {
	id, condition string
	serves        []int
	resolved      bool
}

func (s *session) Configure(ctx context.Context, settings driver.Settings) (map[int]driver.Placement, error) {
	s.placing.Lock()
	defer s.placing.Unlock()
	if err := s.follow(ctx, settings.AutoAttach); err != nil {
		return nil, err
	}
	if s.mode != settings.Exceptions {
		if err := s.stopFor(ctx, settings.Exceptions); err != nil {
			return nil, err
		}
		s.mode = settings.Exceptions
	}
	wanted := map[protocol.Breakpoint]*wish{}
	for _, b := range settings.Breakpoints {
		if wanted[b] = s.wanted[b]; wanted[b] == nil {
			wanted[b] = s.wish(ctx, b)
		}
	}
	s.wanted = wanted
	return s.reconcile(ctx)
}

// stopFor also traps what the engine would not stop for: an overflow of the stack, and an
// exception of a module's top level, which Node catches and throws again.
func (s *session) stopFor(ctx context.Context, mode protocol.ExceptionMode) (err error) {
	if set := s.fatal.Load(); set == nil && mode != protocol.ExceptionsNone {
		err = s.trap(ctx, &s.fatal, "process._fatalException", "")
	} else if set != nil && mode == protocol.ExceptionsNone {
		err = s.call(ctx, "Debugger.removeBreakpoint", params{"breakpointId": *set}, nil)
		s.fatal.Store(nil)
	}
	return cmp.Or(err, s.call(ctx, "Debugger.setPauseOnExceptions", params{"state": mode}, nil))
}

func (s *session) wish(ctx context.Context, b protocol.Breakpoint) *wish {
	w := &wish{spots: []spot{{b.Path, sourcemap.Position{Line: int32(b.Line - 1)}}}, condition: condition(b)}
	var compiled outcome
	var err error
	if b.Function != "" {
		w.spots, err = declarations(ctx, s.host.Sandbox, b.Function)
	}
	if err == nil && w.condition != "true" {
		err = errors.Join(s.call(ctx, "Runtime.evaluate", ours("void Function("+quote(w.condition)+")"), &compiled), compiled.thrown())
	}
	if err != nil {
		return &wish{problem: err.Error()}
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
func (s *scripts) generated(at spot) (spots []spot) {
	s.known.Lock()
	defer s.known.Unlock()
	for file, m := range s.maps {
		if m.Has(at.file) {
			if position, found := m.Generated(at.file, at.Position); found {
				spots = append(spots, spot{file, position})
			}
		}
	}
	// A loader gives what it compiles the name of the source.
	if m, mapped := s.maps[at.file]; !mapped || !m.Has(at.file) {
		spots = append(spots, at)
	}
	return spots
}

// reconcile makes the inspector's breakpoints those that are wanted. It needs s.placing.
func (s *session) reconcile(ctx context.Context) (map[int]driver.Placement, error) {
	placed, now, conditions := map[int]driver.Placement{}, map[spot]*installed{}, map[spot][]string{}
	for b, w := range s.wanted {
		placed[b.ID] = driver.Placement{Problem: w.problem}
		for _, source := range w.spots {
			for _, at := range s.generated(source) {
				if now[at] == nil {
					now[at] = &installed{}
				}
				if !slices.Contains(now[at].serves, b.ID) {
					now[at].serves, conditions[at] = append(now[at].serves, b.ID), append(conditions[at], w.condition)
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
	for at, old := range s.set {
		if in := now[at]; in != nil && in.condition == old.condition && old.id != "" {
			in.id, in.resolved = old.id, old.resolved
		} else if failed == nil {
			failed = s.call(ctx, "Debugger.removeBreakpoint", params{"breakpointId": old.id}, nil)
		}
	}
	s.set = now
	for at, in := range now {
		if in.id == "" && failed == nil {
			var set struct {
				BreakpointID string
				Locations    []struct{}
			}
			failed = s.call(ctx, "Debugger.setBreakpointByUrl", params{"urlRegex": urlPattern(at.file), "lineNumber": at.Line, "columnNumber": at.Column, "condition": in.condition}, &set)
			in.id, in.resolved = set.BreakpointID, len(set.Locations) > 0
		}
		for _, id := range in.serves {
			placed[id] = driver.Placement{Verified: in.resolved || placed[id].Verified}
		}
	}
	return placed, failed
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

// mapped follows a new source map.
func (s *session) mapped(file string, m *sourcemap.Map) {
	s.placing.Lock()
	defer s.placing.Unlock()
	for _, w := range s.wanted {
		if slices.ContainsFunc(w.spots, func(at spot) bool { return at.file == file || m.Has(at.file) }) {
			placed, _ := s.reconcile(s.life) // It fails only with the connection.
			for id, p := range placed {
				s.host.Placed(id, p)
			}
			return
		}
	}
}

func (s *session) resolved(id string) {
	s.placing.Lock()
	defer s.placing.Unlock()
	for _, in := range s.set {
		if in.id == id {
			in.resolved = true
			for _, id := range in.serves {
				s.host.Placed(id, driver.Placement{Verified: true})
			}
		}
	}
}
