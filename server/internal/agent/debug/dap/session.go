package dap

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	godap "github.com/google/go-dap"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// dialect holds the ways in which an adapter differs from the plain protocol. Every field may be nil.
type dialect struct {
	// onEvent handles an event that is specific to the adapter.
	onEvent func(s *session, name string, body []byte)
	// filterStop reports whether a stop should be passed on. Otherwise the program is resumed. It may call the adapter.
	filterStop func(ctx context.Context, s *session, stop *driver.Stop, event godap.StoppedEventBody) bool
	// filterOutput returns the text to show, and false for output that is neither the program's nor a log breakpoint's.
	filterOutput func(godap.OutputEventBody) (string, bool)
	// checkCondition refuses a condition that the adapter must not be given.
	checkCondition func(condition string) error
	// completeValue sets FullText for a variable that the adapter has truncated.
	completeValue func(s *session, frame int, v godap.Variable, into *driver.Value)
}

// session is a driver.Session on any adapter.
type session struct {
	*client
	dialect
	host     driver.Host
	lifetime context.Context
	// disconnect ends the connection. It also ends the adapter, unless another session needs it.
	disconnect func()
	// capabilities is set by initialize, before any other goroutine reads it.
	capabilities godap.Capabilities
	// started receives the outcome of the launch or attach request, which many adapters answer only after configurationDone.
	started     chan error
	initialized chan struct{}
	stops       chan godap.StoppedEventBody
	ended       atomic.Bool

	breakpoints
}

// startAdapter runs an adapter in the sandbox, and returns a session that is not initialized yet.
func startAdapter(ctx context.Context, h driver.Host, argv []string, d dialect) (*session, error) {
	name := argv[0]
	if text := strings.Join(argv, " "); strings.Contains(text, link.AdapterSocket) || strings.Contains(text, link.AdapterPort) {
		argv = driver.GuestCommand(append([]string{"adapt"}, argv...)...)
	}
	var stderr driver.Tail
	from, into := io.Pipe()
	// The adapter is ended by disconnect, because it may outlive this session.
	adapter, err := h.Start(context.WithoutCancel(ctx), driver.Command{
		Argv: argv, Stdout: func(b []byte) { _, _ = into.Write(b) }, Stderr: stderr.Add,
	})
	if err != nil {
		return nil, err
	}
	go func() {
		<-adapter.Done()
		_ = into.CloseWithError(errors.New(cmp.Or(strings.TrimSpace(stderr.String()), "it gave no reason")))
	}()
	s := newSession(ctx, h, name, from, adapter, adapter.End, d)
	// The reply to Detach may follow output, so the output's reader must be running by now. A failure shows in initialize.
	_, _ = adapter.Detach(ctx, driver.AdapterGrace)
	return s, nil
}

func newSession(
	ctx context.Context, h driver.Host, name string, from io.ReadCloser, to io.Writer, disconnect func(), d dialect,
) *session {
	s := &session{
		client: newClient(ctx, to), dialect: d, host: h, lifetime: ctx, disconnect: sync.OnceFunc(disconnect),
		started: make(chan error, 1), initialized: make(chan struct{}, 1), stops: make(chan godap.StoppedEventBody, 1),
	}
	go func() {
		cause := driver.Errorf("the debugger %s has ended: %v", name, s.read(from, s.handleEvent))
		_ = from.Close()
		s.calls.FailAll(cause)
		if !s.ended.Load() {
			h.Lost(cause)
		}
	}()
	return s
}

// initialize sends the initialize request and then the launch or attach request. It returns once the adapter
// accepts breakpoints. After an error it has disconnected.
func (s *session) initialize(ctx context.Context, id, request string, args arguments) (err error) {
	defer func() {
		if err != nil {
			s.ended.Store(true)
			s.disconnect()
		}
	}()
	err = s.call(ctx, "initialize", godap.InitializeRequestArguments{
		ClientID: "carrel", AdapterID: id, PathFormat: "path", LinesStartAt1: true, ColumnsStartAt1: true,
		SupportsVariableType: true, SupportsVariablePaging: true,
	}, &s.capabilities)
	if err != nil {
		return err
	}
	go s.forwardStops() // Not earlier, because a dialect's filter may read the capabilities.
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	pending, answered := s.send(request, args), make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(s.lifetime, startTimeout)
		defer cancel()
		err := pending.Await(ctx, nil)
		s.started <- err
		answered <- err
	}()
	for {
		select {
		case <-s.initialized:
			return nil
		case err := <-answered:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return driver.Errorf("the debugger did not reach the program in time")
		}
	}
}

const startTimeout = 2 * driver.Timeout

// handleEvent must not block, because the same goroutine delivers the responses.
func (s *session) handleEvent(name string, body []byte) {
	switch name {
	case "initialized":
		driver.TrySend(s.initialized, struct{}{})
	case "stopped":
		driver.TrySend(s.stops, decodeBody[godap.StoppedEventBody](body))
	case "output":
		event := decodeBody[godap.OutputEventBody](body)
		text, show := event.Output, event.Category != "telemetry"
		if s.filterOutput != nil {
			text, show = s.filterOutput(event)
		}
		if show {
			s.host.Output(text)
		}
	case "process":
		if pid := decodeBody[godap.ProcessEventBody](body).SystemProcessId; pid > 0 {
			s.host.SetPID(pid)
		}
	case "breakpoint":
		s.breakpointChanged(decodeBody[godap.BreakpointEventBody](body).Breakpoint)
	case "exited":
		s.ended.Store(true)
		s.host.Ended(new(decodeBody[godap.ExitedEventBody](body).ExitCode))
	case "terminated":
		if !s.ended.Swap(true) {
			s.host.Ended(nil)
		}
	default:
		if s.onEvent != nil {
			s.onEvent(s, name, body)
		}
	}
}

// decodeBody returns as much of an event's body as can be decoded.
func decodeBody[T any](body []byte) (v T) {
	_ = driver.Decode(body, &v)
	return v
}

func (s *session) forwardStops() {
	for {
		select {
		case event := <-s.stops:
			stop := driver.Stop{Reason: event.Reason, Thread: event.ThreadId}
			if strings.HasSuffix(stop.Reason, driver.AtBreakpoint) {
				stop.Reason = driver.AtBreakpoint
			}
			if s.filterStop != nil && !s.filterStop(s.lifetime, s, &stop, event) {
				_ = s.Resume(s.lifetime, stop.Thread, "")
				continue
			}
			s.host.Stopped(stop)
		case <-s.lifetime.Done():
			return
		}
	}
}

func (s *session) Run(ctx context.Context) error {
	if s.capabilities.SupportsConfigurationDoneRequest {
		if err := s.call(ctx, "configurationDone", arguments{}, nil); err != nil {
			return err
		}
	}
	return <-s.started
}

var resumeCommands = map[protocol.StepKind]string{
	"": "continue", protocol.StepOver: "next", protocol.StepInto: "stepIn", protocol.StepOut: "stepOut",
}

func (s *session) Resume(ctx context.Context, thread int, step protocol.StepKind) error {
	return s.call(ctx, resumeCommands[step], arguments{"threadId": thread}, nil)
}

func (s *session) Pause(ctx context.Context) error {
	// Some adapters list no threads while the program runs. They pause every thread, whichever is named.
	thread := 1
	if threads, _ := s.Threads(ctx); len(threads) > 0 {
		thread = threads[0].Thread
	}
	return s.call(ctx, "pause", arguments{"threadId": thread}, nil)
}

func (s *session) Threads(ctx context.Context) (threads []protocol.DebugTask, err error) {
	var body godap.ThreadsResponseBody
	err = s.call(ctx, "threads", arguments{}, &body)
	for _, t := range body.Threads {
		threads = append(threads, protocol.DebugTask{Thread: t.Id, Name: t.Name})
	}
	return threads, err
}

func (*session) Tasks(context.Context, int) ([]protocol.DebugTask, error) { return nil, nil }

func (s *session) Exception(ctx context.Context, thread int) (protocol.DebugException, error) {
	if !s.capabilities.SupportsExceptionInfoRequest {
		return protocol.DebugException{}, driver.Errorf("this debugger gives no details of an exception")
	}
	var body godap.ExceptionInfoResponseBody
	err := s.call(ctx, "exceptionInfo", arguments{"threadId": thread}, &body)
	exception := protocol.DebugException{Type: body.ExceptionId, Message: body.Description}
	if body.Details != nil {
		exception.Trace = body.Details.StackTrace
	}
	return exception, err
}

func (s *session) Close(ctx context.Context, kill bool) {
	if !s.ended.Swap(true) {
		ctx, cancel := context.WithTimeout(ctx, driver.AdapterGrace)
		defer cancel()
		_ = s.call(ctx, "disconnect", arguments{"terminateDebuggee": kill}, nil)
	}
	s.disconnect()
}

// filters picks an adapter's exception filters by guessing from their names, which the protocol does not define.
func (s *session) filters(mode protocol.ExceptionMode) []string {
	chosen := []string{}
	for _, f := range s.capabilities.ExceptionBreakpointFilters {
		name := strings.ToLower(f.Filter)
		has := func(words ...string) bool {
			return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
		}
		forUncaught, forAll := has("uncaught", "-unhandled", "panic", "fatal"), has("all", "raise", "throw")
		if mode != protocol.ExceptionsNone && forUncaught || mode == protocol.ExceptionsAll && forAll {
			chosen = append(chosen, f.Filter)
		}
	}
	return chosen
}
