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

// manner is how a session came to its program.
type manner struct {
	// opened says that the inspector is open for this session alone.
	opened bool
	// attached says that the program's output goes elsewhere, so its console stands for it.
	attached bool
}

// session is a driver.Session. Only the main thread is debugged.
type session struct {
	*client
	manner
	host driver.Host
	life context.Context
	// chores are the events that take calls of their own, in order. choreBytes is their size.
	chores     chan func()
	choreBytes atomic.Int64
	closed     atomic.Bool
	gone       chan struct{}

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
	// ownCode starts the URL of Node's scripts and Carrel's, in which no step stops.
	ownCode = `^node:|^carrel:|^file://` + driver.Scratch + `/`
	// compiles is true of a call of Module._compile for a file of the user's that has a source map.
	compiles = `arguments[0].includes("sourceMappingURL=") && !arguments[1].includes("/node_modules/")`
)

// ours is the parameters that evaluate some code of Carrel's own.
func ours(code string) params {
	return params{"expression": code + "\n//# sourceURL=carrel:own", "includeCommandLineAPI": true, "disableBreaks": true}
}

func join(ctx context.Context, h driver.Host, address string, m manner) (driver.Session, error) {
	c, err := dial(ctx, h.Sandbox, address)
	if err != nil {
		return nil, err
	}
	s := &session{client: c, manner: m, host: h, life: ctx, chores: make(chan func(), maxScripts), gone: make(chan struct{})}
	go func() {
		s.read(s.hear)
		close(s.gone)
		if !s.closed.Load() {
			h.Ended(nil)
		}
	}()
	go s.work()
	if err := s.begin(ctx); err != nil {
		s.Close(ctx, false)
		return nil, err
	}
	return s, nil
}

func (s *session) begin(ctx context.Context) error {
	if s.attached {
		// This sends every call of the console, which slows a program down.
		s.send("Runtime.enable", nil).Forget()
	}
	for _, p := range []driver.Pending{
		s.send("Runtime.addBinding", params{"name": logBinding}),
		s.send("NodeRuntime.notifyWhenWaitingForDisconnect", params{"enabled": true}),
		s.send("Debugger.enable", nil),
		s.send("Debugger.setBlackboxPatterns", params{"patterns": []string{ownCode}}),
		// A module must wait for its map, or it would pass the breakpoints in its first lines.
		s.send("Debugger.setInstrumentationBreakpoint", params{"instrumentation": "beforeScriptWithSourceMapExecution"}),
	} {
		if err := p.Await(ctx, nil); err != nil {
			return err
		}
	}
	// That does not hold up CommonJS, which is caught on its way to the compiler.
	return s.trap(ctx, &s.compiler, `require("node:module").prototype._compile`, compiles)
}

// trap is the id of a breakpoint on a function of Node's own.
type trap struct{ atomic.Pointer[string] }

func (t *trap) caught(p *pause) bool {
	id := t.Load()
	return id != nil && slices.Contains(p.hit, *id) && len(p.frames) > 0
}

func (s *session) trap(ctx context.Context, t *trap, function, condition string) error {
	var found outcome
	var set struct{ BreakpointID string }
	err := s.call(ctx, "Runtime.evaluate", ours(function), &found)
	if err == nil {
		err = s.call(ctx, "Debugger.setBreakpointOnFunctionCall", params{"objectId": found.Result.ObjectID, "condition": condition}, &set)
	}
	t.Store(&set.BreakpointID)
	return err
}

// hear must not wait, for it holds up the answers.
func (s *session) hear(method string, message []byte) {
	switch method {
	case "Debugger.scriptParsed":
		script := paramsOf[struct{ ScriptID, URL, SourceMapURL string }](message)
		if file := s.note(script.ScriptID, script.URL); script.SourceMapURL != "" && file != "" && !strings.Contains(file, "/node_modules/") {
			s.later(len(message), func() { s.loadMap(file, script.SourceMapURL) })
		}
	case "Debugger.paused":
		s.later(len(message), func() { s.judge(readPause(message)) })
	case "Debugger.breakpointResolved":
		id := paramsOf[struct{ BreakpointID string }](message).BreakpointID
		s.later(len(message), func() { s.resolved(id) })
	case "Runtime.bindingCalled":
		s.host.Output(paramsOf[struct{ Payload string }](message).Payload + "\n")
	case "Runtime.consoleAPICalled":
		if s.attached {
			s.host.Output(logged(paramsOf[struct{ Args []remote }](message).Args) + "\n")
		}
	case "NodeRuntime.waitingForDisconnect":
		_ = s.ws.Close()
	}
}

func (s *session) later(size int, chore func()) {
	if s.choreBytes.Add(int64(size)) <= 4*driver.MaxMessage && driver.Offer(s.chores, func() {
		defer s.choreBytes.Add(-int64(size))
		chore()
	}) {
		return
	}
	s.host.Lost(driver.Failure("the program loads scripts faster than the debugger can follow"))
}

func (s *session) work() {
	for {
		select {
		case chore := <-s.chores:
			chore()
		case <-s.life.Done():
			return
		}
	}
}

const letGo = `delete process[Symbol.for("carrel.held")]`

func (s *session) Go(ctx context.Context) error {
	// This one is for a program that was started with --inspect-brk.
	s.send("Runtime.runIfWaitingForDebugger", nil).Forget()
	return s.call(ctx, "Runtime.evaluate", ours(letGo), nil)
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
		s.placing.Lock()
		defer s.placing.Unlock()
		if s.door != nil {
			s.door.Close()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, driver.AdapterGrace)
	defer cancel()
	if s.call(ctx, "Runtime.evaluate", ours(sendChildren(nil)+";"+letGo), nil) != nil || s.call(ctx, "Debugger.disable", nil, nil) != nil || !s.opened {
		return
	}
	s.send("Runtime.evaluate", ours(`require("node:inspector").close()`))
	select {
	case <-s.gone:
	case <-time.After(time.Second):
	}
}
