// Package debug is the debugger that a session's user and agents share. The debuggers for each language run in the
// sandbox. This package holds their common state, and decides who may do what.
package debug

import (
	"context"
	"log/slog"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/dap"
	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/agent/debug/inspector"
	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Options are a Service's settings and collaborators.
type Options struct {
	Settings config.Debug
	// Gate must have Kind registered for protocol.AskDebug.
	Gate     *approval.Gate
	Receipts *audit.Log
	Sessions *session.Supervisor
	// Launcher starts sidecars.
	Launcher interface {
		Launch(context.Context, sandbox.Request) (*sandbox.Instance, error)
	}
	// Secrets lists the values that Carrel holds for a user.
	Secrets func(user string) []string
	Log     *slog.Logger
	Now     func() time.Time
}

// Service holds a debugger for each session that has used one. Its refusals are *protocol.Error.
type Service struct {
	Options
	lifetime    context.Context
	endLifetime context.CancelFunc
	tasks       sync.WaitGroup

	mu        sync.Mutex
	debuggers map[*session.Session]*debugger
}

// New returns a Service, and gives the gate the operator's rules.
func New(opts Options) *Service {
	s := &Service{Options: opts, debuggers: map[*session.Session]*debugger{}}
	s.lifetime, s.endLifetime = context.WithCancel(context.Background())
	s.installRules()
	s.Gate.Mask(protocol.AskDebug, func(user, subject string) string { return s.maskFor(user).text(subject) })
	return s
}

// Close detaches from every program. The programs keep running, even those that the debugger launched.
func (s *Service) Close() {
	s.mu.Lock()
	s.endLifetime()
	s.mu.Unlock()
	s.tasks.Wait()
}

// State returns the state of a session's debugger, and a channel that is closed when that state is out of date.
func (s *Service) State(in *session.Session) (protocol.DebugState, <-chan struct{}) {
	d := s.debugger(in)
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.state(), d.changed
}

func (s *Service) debugger(in *session.Session) *debugger {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.debuggers[in]
	if d == nil {
		d = &debugger{
			Service: s, session: in, languages: s.languages(), exceptions: protocol.ExceptionsNone,
			changed: make(chan struct{}), closed: s.lifetime.Err() != nil,
		}
		if !d.closed {
			s.debuggers[in] = d
			s.tasks.Go(d.watchGrant)
		}
	}
	return d
}

type language struct {
	protocol.DebugLanguage
	driver.Language
}

// languages lists the operator's adapters first, so that an adapter can replace a built-in language of the same name.
func (s *Service) languages() (all []language) {
	add := func(name string, with driver.Language, extensions ...string) {
		if !slices.ContainsFunc(all, func(l language) bool { return l.Name == name }) {
			all = append(all, language{protocol.DebugLanguage{Name: name, Extensions: append([]string{}, extensions...)}, with})
		}
	}
	for _, a := range s.Settings.Adapters {
		add(a.Name, dap.NewCustom(a), a.Extensions...)
	}
	add("go", dap.Delve{}, ".go")
	add("python", dap.Debugpy{}, ".py")
	add("node", &inspector.Node{}, inspector.Extensions...)
	return all
}

func (l language) handles(file string) bool {
	return slices.Contains(l.Extensions, strings.ToLower(path.Ext(file)))
}

// debugger is the debugging state of one session.
type debugger struct {
	*Service
	session   *session.Session
	languages []language

	// grantMu serializes checkGrant, and sidecarMu the starts of a sidecar. Both are taken before mu.
	grantMu, sidecarMu sync.Mutex

	mu          sync.Mutex
	closed      bool
	programs    []*program
	breakpoints []protocol.Breakpoint
	exceptions  protocol.ExceptionMode
	autoAttach  bool
	// These say who last set exceptions and autoAttach.
	exceptionsBy, autoAttachBy protocol.Debugger
	// stopWatching is set while the sandbox is watched for children.
	stopWatching context.CancelFunc
	// releasing counts the child processes that are being released.
	releasing int
	grant     *grant
	// These are the latest ids that were handed out.
	lastProgram, lastBreakpoint, lastStop, lastRef int
	changed                                        chan struct{} // Closed and replaced at each change of state.
}

// watchGrant applies each change of the grant. Once the session is removed or the service closes, it closes the debugger.
func (d *debugger) watchGrant() {
	for d.lifetime.Err() == nil {
		rules, view := d.Gate.Changed(), d.session.View()
		if view.Removed {
			break
		}
		var expired <-chan time.Time
		if _, ends := d.checkGrant(); !ends.IsZero() {
			expired = time.After(ends.Sub(d.Now()))
		}
		select {
		case <-rules:
		case <-expired:
		case <-view.Changed:
		case <-d.lifetime.Done():
		}
	}
	d.update(func() {
		d.closed = true
		for _, p := range d.programs {
			p.requestEnd(ending{discard: true})
		}
	})
	d.checkGrant()
	d.Service.mu.Lock()
	defer d.Service.mu.Unlock()
	delete(d.debuggers, d.session)
}

// update runs change while holding d.mu, and wakes everyone who waits for a change.
func (d *debugger) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.syncChildWatcher()
	close(d.changed)
	d.changed = make(chan struct{})
}

// await reports whether done became true in time. It calls done while holding d.mu.
func (d *debugger) await(ctx context.Context, timeout time.Duration, done func() bool) bool {
	for expired := time.After(timeout); ; {
		d.mu.Lock()
		finished, changed := done(), d.changed
		d.mu.Unlock()
		if finished {
			return true
		}
		select {
		case <-changed:
		case <-expired:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// state describes the debugger to callers. The caller must hold d.mu.
func (d *debugger) state() protocol.DebugState {
	state := protocol.DebugState{
		Programs: []protocol.DebugProgram{}, Breakpoints: []protocol.Breakpoint{}, Exceptions: d.exceptions, AutoAttach: d.autoAttach,
	}
	for _, p := range d.programs {
		state.Programs = append(state.Programs, p.describe())
	}
	for _, b := range d.breakpoints {
		state.Breakpoints = append(state.Breakpoints, d.describeBreakpoint(b))
	}
	for _, l := range d.languages {
		state.Languages = append(state.Languages, l.DebugLanguage)
	}
	if d.grant != nil {
		state.GrantEnds, state.Sidecar = new(d.grant.ends), d.grant.sidecar != nil
	}
	return state
}

func (d *debugger) sandbox(ctx context.Context) (driver.Sandbox, error) {
	l, err := d.session.Guest().Link(ctx, link.CapDebug)
	return driver.Sandbox{Link: l}, err
}

func (d *debugger) language(name string) (language, error) {
	var names []string
	for _, l := range d.languages {
		names = append(names, l.Name)
		if strings.EqualFold(l.Name, strings.TrimSpace(name)) {
			return l, nil
		}
	}
	return language{}, invalid(`give "language" as one of %s`, strings.Join(names, ", "))
}

// absolutePath resolves a caller's path against the project's folder.
func absolutePath(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(driver.Workspace, name)
}

// displayPath makes a path relative to the project's folder, if it is inside that folder.
func displayPath(name string) string {
	relative, _ := driver.Relative(name)
	return relative
}

func invalid(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeInvalid, format, args...)
}

func conflict(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeConflict, format, args...)
}
