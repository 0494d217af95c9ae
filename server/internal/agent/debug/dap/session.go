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

// dialect is where an adapter differs from the protocol's plain reading. Its zero value does not.
type dialect struct {
	// event takes one that is the adapter's own.
	event func(s *session, name string, body []byte)
	// keep says whether a stop is one to tell of. It may ask the adapter.
	keep func(ctx context.Context, s *session, stop *driver.Stop, event godap.StoppedEventBody) bool
	// show says whether some output is the program's or a log breakpoint's.
	show func(godap.OutputEventBody) (string, bool)
	// vet refuses a condition that the adapter must not be given.
	vet func(condition string) error
	// value completes a variable that the adapter has cut short.
	value func(s *session, frame int, v godap.Variable, into *driver.Value)
}

// session is a driver.Session on any adapter.
type session struct {
	*client
	dialect
	host driver.Host
	life context.Context
	// hangUp ends the conversation, and the adapter unless another session needs it.
	hangUp       func()
	capabilities godap.Capabilities
	// started is the launch or attach, which many adapters answer only after configurationDone.
	started     chan error
	initialized chan struct{}
	stops       chan godap.StoppedEventBody
	ended       atomic.Bool

	breakpoints
}

// startAdapter runs one in the sandbox, and returns a session that has yet to begin.
func startAdapter(ctx context.Context, h driver.Host, argv []string, d dialect) (*session, error) {
	name := argv[0]
	if text := strings.Join(argv, " "); strings.Contains(text, link.AdapterSocket) || strings.Contains(text, link.AdapterPort) {
		argv = driver.Aid(append([]string{"adapt"}, argv...)...)
	}
	var said driver.Tail
	from, into := io.Pipe()
	// It is ended by hangUp, which may be later than the session.
	adapter, err := h.Start(context.WithoutCancel(ctx), driver.Command{Argv: argv, Stdout: func(b []byte) { _, _ = into.Write(b) }, Stderr: said.Add})
	if err != nil {
		return nil, err
	}
	go func() {
		<-adapter.Done()
		_ = into.CloseWithError(errors.New(cmp.Or(strings.TrimSpace(said.String()), "it gave no reason")))
	}()
	s := converse(ctx, h, name, from, adapter, adapter.End, d)
	// The answer to this may come after output, so that must have its reader. A failure shows in begin.
	_, _ = adapter.Detach(ctx, driver.AdapterGrace)
	return s, nil
}

func converse(ctx context.Context, h driver.Host, name string, from io.ReadCloser, to io.Writer, hangUp func(), d dialect) *session {
	s := &session{
		client: newClient(ctx, to), dialect: d, host: h, life: ctx, hangUp: sync.OnceFunc(hangUp),
		started: make(chan error, 1), initialized: make(chan struct{}, 1), stops: make(chan godap.StoppedEventBody, 1),
	}
	go func() {
		cause := driver.Failure("the debugger %s has ended: %v", name, s.read(from, s.hear))
		_ = from.Close()
		if s.calls.End(cause); !s.ended.Load() {
			h.Lost(cause)
		}
	}()
	go s.judgeStops()
	return s
}

// begin greets the adapter, and returns once it takes breakpoints. After an error it has hung up.
func (s *session) begin(ctx context.Context, id, request string, args arguments) (err error) {
	defer func() {
		if err != nil {
			s.ended.Store(true)
			s.hangUp()
		}
	}()
	err = s.call(ctx, "initialize", godap.InitializeRequestArguments{
		ClientID: "carrel", AdapterID: id, PathFormat: "path", LinesStartAt1: true, ColumnsStartAt1: true,
		SupportsVariableType: true, SupportsVariablePaging: true,
	}, &s.capabilities)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	pending, answered := s.send(request, args), make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(s.life, startTimeout)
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
			return driver.Failure("the debugger did not reach the program in time")
		}
	}
}

const startTimeout = 2 * driver.Timeout

// hear must not wait, for it holds up the answers.
func (s *session) hear(name string, body []byte) {
	switch name {
	case "initialized":
		driver.Offer(s.initialized, struct{}{})
	case "stopped":
		driver.Offer(s.stops, decoded[godap.StoppedEventBody](body))
	case "output":
		event := decoded[godap.OutputEventBody](body)
		text, show := event.Output, event.Category != "telemetry"
		if s.show != nil {
			text, show = s.show(event)
		}
		if show {
			s.host.Output(text)
		}
	case "process":
		if pid := decoded[godap.ProcessEventBody](body).SystemProcessId; pid > 0 {
			s.host.Named(pid)
		}
	case "breakpoint":
		s.moved(decoded[godap.BreakpointEventBody](body).Breakpoint)
	case "exited":
		s.ended.Store(true)
		s.host.Ended(new(decoded[godap.ExitedEventBody](body).ExitCode))
	case "terminated":
		if !s.ended.Swap(true) {
			s.host.Ended(nil)
		}
	default:
		if s.event != nil {
			s.event(s, name, body)
		}
	}
}

// decoded returns what it can read.
func decoded[T any](body []byte) (v T) {
	_ = driver.Decode(body, &v)
	return v
}

func (s *session) judgeStops() {
	for {
		select {
		case event := <-s.stops:
			stop := driver.Stop{Reason: event.Reason, Thread: event.ThreadId}
			if strings.HasSuffix(stop.Reason, driver.AtBreakpoint) {
				stop.Reason = driver.AtBreakpoint
			}
			if s.keep != nil && !s.keep(s.life, s, &stop, event) {
				_ = s.Resume(s.life, stop.Thread, "")
				continue
			}
			s.host.Stopped(stop)
		case <-s.life.Done():
			return
		}
	}
}

func (s *session) Go(ctx context.Context) error {
	if s.capabilities.SupportsConfigurationDoneRequest {
		if err := s.call(ctx, "configurationDone", arguments{}, nil); err != nil {
			return err
		}
	}
	return <-s.started
}

var resumes = map[protocol.StepKind]string{"": "continue", protocol.StepOver: "next", protocol.StepInto: "stepIn", protocol.StepOut: "stepOut"}

func (s *session) Resume(ctx context.Context, thread int, step protocol.StepKind) error {
	return s.call(ctx, resumes[step], arguments{"threadId": thread}, nil)
}

func (s *session) Pause(ctx context.Context) error {
	threads, _ := s.Threads(ctx) // Some adapters list none while the program runs, and stop them all.
	return s.call(ctx, "pause", arguments{"threadId": append(threads, protocol.DebugTask{Thread: 1})[0].Thread}, nil)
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
		return protocol.DebugException{}, driver.Failure("this debugger gives no details of an exception")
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
	s.hangUp()
}

// filters picks an adapter's exception filters by their names, which the protocol leaves open.
func (s *session) filters(mode protocol.ExceptionMode) []string {
	chosen := []string{}
	for _, f := range s.capabilities.ExceptionBreakpointFilters {
		name := strings.ToLower(f.Filter)
		has := func(words ...string) bool {
			return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
		}
		if mode != protocol.ExceptionsNone && has("uncaught", "-unhandled", "panic", "fatal") || mode == protocol.ExceptionsAll && has("all", "raise", "throw") {
			chosen = append(chosen, f.Filter)
		}
	}
	return chosen
}
