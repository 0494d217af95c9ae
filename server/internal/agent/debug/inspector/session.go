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

// attachMode is how a session came to its program.
type attachMode struct {
	// ownsInspector says that the inspector is open for this session alone.
	ownsInspector bool
	// attached says that the program's output goes elsewhere, so its console stands for it.
	attached bool
}

// session is a driver.Session. Only the main thread is debugged.
type session struct {
	*client
	attachMode
	host     driver.Host
	lifetime context.Context
	// jobs are the events that take calls of their own, in order. choreBytes is their size.
	jobs         chan func()
	jobBytes     atomic.Int64
	closed       atomic.Bool
	disconnected chan struct{}

	scripts
	breakpoints

	mu   sync.Mutex
	stop *pause // Nil while the program runs.
	step *step
	// pausing says that a pause was asked for.
	pausing bool
	// lastThrown is the last exception that it stopped for.
	lastThrown string
}

const (
	mainThread = 1
	// logBinding is the function that log breakpoints call.
	logBinding = "__carrelLog"
	// internalScripts starts the URL of Node's scripts and Carrel's, in which no step stops.
	internalScripts = `^node:|^carrel:|^file://` + driver.ScratchDir + `/`
	// compilesMappedFile is true of a call of Module._compile for a file of the user's that has a source map.
	compilesMappedFile = `arguments[0].includes("sourceMappingURL=") && !arguments[1].includes("/node_modules/")`
)

// internalEval is the parameters that evaluate some code of Carrel's own.
func internalEval(code string) params {
	return params{"expression": code + "\n//# sourceURL=carrel:own", "includeCommandLineAPI": true, "disableBreaks": true}
}

func connect(ctx context.Context, h driver.Host, address string, m attachMode) (driver.Session, error) {
	c, err := dial(ctx, h.Sandbox, address)
	if err != nil {
		return nil, err
	}
	s := &session{client: c, attachMode: m, host: h, lifetime: ctx, jobs: make(chan func(), maxScripts), disconnected: make(chan struct{})}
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
		// This sends every call of the console, which slows a program down.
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
	// That does not hold up CommonJS, which is caught on its way to the compiler.
	return s.setTrap(ctx, &s.compiler, `require("node:module").prototype._compile`, compilesMappedFile)
}

// trap is the id of a breakpoint on a function of Node's own.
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
		err = s.call(ctx, "Debugger.setBreakpointOnFunctionCall", params{"objectId": found.Result.ObjectID, "condition": condition}, &set)
	}
	t.Store(&set.BreakpointID)
	return err
}

// handleEvent must not wait, for it holds up the answers.
func (s *session) handleEvent(method string, message []byte) {
	switch method {
	case "Debugger.scriptParsed":
		script := paramsOf[struct{ ScriptID, URL, SourceMapURL string }](message)
		if file := s.addScript(script.ScriptID, script.URL); script.SourceMapURL != "" && file != "" && !strings.Contains(file, "/node_modules/") {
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

func (s *session) enqueue(size int, job func()) {
	if s.jobBytes.Add(int64(size)) <= 4*driver.MaxMessage && driver.TrySend(s.jobs, func() {
		defer s.jobBytes.Add(-int64(size))
		job()
	}) {
		return
	}
	s.host.Lost(driver.Errorf("the program loads scripts faster than the debugger can follow"))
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
	// This one is for a program that was started with --inspect-brk.
	s.send("Runtime.runIfWaitingForDebugger", nil).Discard()
	return s.call(ctx, "Runtime.evaluate", internalEval(releaseProgram), nil)
}

func (*session) Threads(context.Context) ([]protocol.DebugTask, error) {
	return []protocol.DebugTask{{Thread: mainThread, Name: "main"}}, nil
}

func (*session) Tasks(context.Context, int) ([]protocol.DebugTask, error) { return nil, nil }

// Close never has to end the program, which is a command or was there before.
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
	if s.call(ctx, "Runtime.evaluate", internalEval(childEnvScript(nil)+";"+releaseProgram), nil) != nil || s.call(ctx, "Debugger.disable", nil, nil) != nil || !s.ownsInspector {
		return
	}
	s.send("Runtime.evaluate", internalEval(`require("node:inspector").close()`))
	select {
	case <-s.disconnected:
	case <-time.After(time.Second):
	}
}
