package inspector

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

// attachMode says how a session reached its program.
type attachMode struct {
	// ownsInspector is true if the inspector was opened for this session, which must then close it.
	ownsInspector bool
	// attached is true if Carrel does not have the program's output. Its console calls are shown instead.
	attached bool
}

// session is a driver.Session. Only the main thread is debugged.
type session struct {
	*client
	attachMode
	host     driver.Host
	lifetime context.Context
	// jobs queues the events whose handling needs calls to the inspector. jobBytes is the size of those events.
	jobs         chan func()
	jobBytes     atomic.Int64
	closed       atomic.Bool
	disconnected chan struct{}

	scripts
	breakpoints

	mu   sync.Mutex
	stop *pause // Nil while the program runs.
	step *step
	// pausing is true between a request to pause and the stop.
	pausing bool
	// lastThrown is the summary of the last exception that the program stopped for.
	lastThrown string
}

const (
	mainThread = 1
	// logBinding is the function that log breakpoints call.
	logBinding = "__carrelLog"
	// internalScripts matches the URLs of Node's and Carrel's own scripts, in which no step stops.
	internalScripts = `^node:|^carrel:|^file://` + driver.ScratchDir + `/`
	// compilesMappedFile is true in a call of Module._compile for a project's file that has a source map.
	compilesMappedFile = `arguments[0].includes("sourceMappingURL=") && !arguments[1].includes("/node_modules/")`
)

// internalEval returns the parameters that evaluate Carrel's own code, with breakpoints disabled.
func internalEval(code string) params {
	return params{"expression": code + "\n//# sourceURL=carrel:own", "includeCommandLineAPI": true, "disableBreaks": true}
}

func connect(ctx context.Context, h driver.Host, address string, m attachMode) (driver.Session, error) {
	c, err := dial(ctx, h.Sandbox, address)
	if err != nil {
		return nil, err
	}
	s := &session{
		client: c, attachMode: m, host: h, lifetime: ctx, jobs: make(chan func(), maxScripts), disconnected: make(chan struct{}),
	}
	go func() {
		s.read(s.handleEvent)
		close(s.disconnected)
		if !s.closed.Load() {
			h.Ended(nil)
		}
	}()
	go s.runJobs()
	if err := s.initialize(ctx); err != nil {
		s.Close(ctx, false)
		return nil, err
	}
	return s, nil
}

func (s *session) initialize(ctx context.Context) error {
	if s.attached {
		// This makes the inspector send every console call, which slows the program down.
		s.send("Runtime.enable", nil).Discard()
	}
	for _, p := range []driver.Pending{
		s.send("Runtime.addBinding", params{"name": logBinding}),
		s.send("NodeRuntime.notifyWhenWaitingForDisconnect", params{"enabled": true}),
		s.send("Debugger.enable", nil),
		s.send("Debugger.setBlackboxPatterns", params{"patterns": []string{internalScripts}}),
		// A module must wait for its map, or it would pass the breakpoints in its first lines.
		s.send("Debugger.setInstrumentationBreakpoint", params{"instrumentation": "beforeScriptWithSourceMapExecution"}),
	} {
		if err := p.Await(ctx, nil); err != nil {
			return err
		}
	}
	// That breakpoint does not stop CommonJS modules, so they are trapped on their way to the compiler.
	return s.setTrap(ctx, &s.compiler, `require("node:module").prototype._compile`, compilesMappedFile)
}

// trap holds the id of a breakpoint on one of Node's own functions.
type trap struct{ atomic.Pointer[string] }

func (t *trap) wasHit(p *pause) bool {
	id := t.Load()
	return id != nil && slices.Contains(p.hit, *id) && len(p.frames) > 0
}

func (s *session) setTrap(ctx context.Context, t *trap, function, condition string) error {
	var found evalResult
	var set struct{ BreakpointID string }
	err := s.call(ctx, "Runtime.evaluate", internalEval(function), &found)
	if err == nil {
		where := params{"objectId": found.Result.ObjectID, "condition": condition}
		err = s.call(ctx, "Debugger.setBreakpointOnFunctionCall", where, &set)
	}
	t.Store(&set.BreakpointID)
	return err
}

// handleEvent must not block, because the same goroutine delivers the responses.
func (s *session) handleEvent(method string, message []byte) {
	switch method {
	case "Debugger.scriptParsed":
		script := paramsOf[struct{ ScriptID, URL, SourceMapURL string }](message)
		file := s.addScript(script.ScriptID, script.URL)
		if script.SourceMapURL != "" && file != "" && !strings.Contains(file, "/node_modules/") {
			s.enqueue(len(message), func() { s.loadMap(file, script.SourceMapURL) })
		}
	case "Debugger.paused":
		s.enqueue(len(message), func() { s.handlePause(readPause(message)) })
	case "Debugger.breakpointResolved":
		id := paramsOf[struct{ BreakpointID string }](message).BreakpointID
		s.enqueue(len(message), func() { s.markResolved(id) })
	case "Runtime.bindingCalled":
		s.host.Output(paramsOf[struct{ Payload string }](message).Payload + "\n")
	case "Runtime.consoleAPICalled":
		if s.attached {
			s.host.Output(consoleText(paramsOf[struct{ Args []remoteObject }](message).Args) + "\n")
		}
	case "NodeRuntime.waitingForDisconnect":
		_ = s.ws.Close()
	}
}

// enqueue adds a job for runJobs. If the queue is full, the session gives up on the program.
func (s *session) enqueue(size int, job func()) {
	counted := func() {
		defer s.jobBytes.Add(-int64(size))
		job()
	}
	if s.jobBytes.Add(int64(size)) > 4*driver.MaxMessage || !driver.TrySend(s.jobs, counted) {
		s.host.Lost(driver.Errorf("the program loads scripts faster than the debugger can follow"))
	}
}

func (s *session) runJobs() {
	for {
		select {
		case job := <-s.jobs:
			job()
		case <-s.lifetime.Done():
			return
		}
	}
}

const releaseProgram = `delete process[Symbol.for("carrel.held")]`

func (s *session) Run(ctx context.Context) error {
	// This releases a program that was started with --inspect-brk.
	s.send("Runtime.runIfWaitingForDebugger", nil).Discard()
	return s.call(ctx, "Runtime.evaluate", internalEval(releaseProgram), nil)
}

func (*session) Threads(context.Context) ([]protocol.DebugTask, error) {
	return []protocol.DebugTask{{Thread: mainThread, Name: "main"}}, nil
}

func (*session) Tasks(context.Context, int) ([]protocol.DebugTask, error) { return nil, nil }

// Close never kills the program. A launched program is a command, which package debug ends.
func (s *session) Close(ctx context.Context, _ bool) {
	s.closed.Store(true)
	defer func() {
		_ = s.ws.Close()
		s.configMu.Lock()
		defer s.configMu.Unlock()
		if s.childPipe != nil {
			s.childPipe.Close()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, driver.AdapterGrace)
	defer cancel()
	if s.call(ctx, "Runtime.evaluate", internalEval(childEnvScript(nil)+";"+releaseProgram), nil) != nil {
		return
	}
	if s.call(ctx, "Debugger.disable", nil, nil) != nil || !s.ownsInspector {
		return
	}
	s.send("Runtime.evaluate", internalEval(`require("node:inspector").close()`))
	select {
	case <-s.disconnected:
	case <-time.After(time.Second):
	}
}
