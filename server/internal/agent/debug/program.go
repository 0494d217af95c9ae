package debug

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxOutput bounds the output that is kept of a program, and maxEndedPrograms the ended programs that stay listed.
	maxOutput        = 1 << 20
	maxEndedPrograms = 8
	// exitGrace is how long to wait for a program's command to exit, after its debugger has reported its end.
	exitGrace = 3 * time.Second
)

// program is one process under a debugger. It implements driver.Events for that debugger.
type program struct {
	d        *debugger
	language language
	sandbox  driver.Sandbox
	// launchArgs is nil unless the debugger launched the program.
	launchArgs *protocol.DebugLaunch
	parent     *program
	output     driver.Tail

	// ctx lasts while the debugger is attached, and after that while the launched command keeps running.
	ctx    context.Context
	cancel context.CancelFunc
	stops  chan driver.Stop
	ends   chan ending
	// configuring holds a token during each change of settings.
	configuring chan struct{}

	// These are guarded by d.mu.
	view     protocol.DebugProgram
	session  driver.Session
	command  *driver.Process
	statuses map[int]driver.BreakpointStatus
	stop     *stop // Set while it is stopped.
	// outputMark is the end of the output when the program was last resumed.
	outputMark int
	// endsWithGrant is true if the debugger must detach when the grant ends.
	endsWithGrant bool
	// endRequest is set once a caller or the service has asked to end the program or to detach from it.
	endRequest *ending
}

// ending is why a debugger leaves a program.
type ending struct {
	// exited means that the program has ended, and kill that it must be ended.
	exited, kill bool
	code         *int
	problem      string
	// discard means that nobody will ask about the program again, so its command is not watched any further.
	discard bool
}

func (p *program) live() bool {
	return p.view.State == protocol.ProgramStarting || p.view.State == protocol.ProgramRunning || p.view.State == protocol.ProgramStopped
}

// describe returns the program as callers see it. The caller must hold d.mu.
func (p *program) describe() protocol.DebugProgram {
	view := p.view
	view.OutputEnd = p.output.End()
	if p.stop != nil {
		view.Stop = &p.stop.DebugStop
	}
	return view
}

// add lists a program, replacing any ended program with the same id, and starts it in the background.
// If after is not nil, it is called once the debugger has detached. The caller must hold d.mu.
func (d *debugger) add(p *program, start driver.Connector, after func()) error {
	live := 0
	for _, other := range d.programs {
		if other.live() {
			live++
		}
	}
	if d.closed {
		return protocol.Errorf(protocol.CodeUnavailable, "the session or the server is closing")
	}
	if live >= protocol.MaxDebugPrograms {
		return protocol.Errorf(protocol.CodeLimit, "%d programs are being debugged, which is the limit: end one with debug_stop", live)
	}
	if p.view.ID == 0 {
		d.lastProgram++
		p.view.ID = d.lastProgram
	}
	excess := len(d.programs) - live - maxEndedPrograms + 1
	d.programs = append(slices.DeleteFunc(d.programs, func(old *program) bool {
		gone := !old.live() && (excess > 0 || old.view.ID == p.view.ID)
		if gone {
			excess--
			old.cancel()
		}
		return gone
	}), p)
	p.d, p.view.State, p.view.Language, p.output.Limit = d, protocol.ProgramStarting, p.language.Name, maxOutput
	p.stops, p.ends, p.statuses = make(chan driver.Stop, 1), make(chan ending, 1), map[int]driver.BreakpointStatus{}
	p.configuring = make(chan struct{}, 1)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	d.tasks.Go(func() { p.run(start, after) })
	return nil
}

// requestEnd asks the program's goroutine to detach from the program, or to kill it. The caller must hold d.mu.
func (p *program) requestEnd(e ending) {
	p.endRequest = &e
	switch {
	case p.live() && p.session != nil:
		driver.TrySend(p.ends, e)
	case e.kill && p.command != nil && p.ctx.Err() == nil:
		go p.command.Signal("KILL")
	case p.live() || e.discard:
		p.cancel()
	}
}

// run is the program's goroutine. It starts the debugger, handles its events, detaches, and waits for the command to exit.
func (p *program) run(start driver.Connector, after func()) {
	defer p.cancel()
	s, err := start(p.ctx, driver.Host{Sandbox: p.sandbox, Events: p})
	if err != nil {
		s = nil
	} else {
		err = p.begin(s)
	}
	e := ending{kill: p.launchArgs != nil, problem: p.describeError(err)}
	if err == nil {
		e = p.handleEvents(s)
	}
	command := p.detach(s, e, err != nil)
	if after != nil {
		after()
	}
	if command != nil {
		code, err := command.Wait(p.ctx)
		p.d.update(func() {
			if err == nil && p.view.State == protocol.ProgramDetached {
				p.view.State, p.view.ExitCode = protocol.ProgramExited, &code
			}
		})
	}
}

// describeError returns what a caller may see of an error.
func (p *program) describeError(err error) string {
	if refusal, safe := errors.AsType[*protocol.Error](err); safe {
		return p.d.newMask().clip(refusal.Message, 2000)
	}
	if err != nil {
		return "the start was cut short"
	}
	return ""
}

// begin sends the breakpoints to the debugger, and lets the program run.
func (p *program) begin(s driver.Session) error {
	var command *driver.Process
	var requested bool
	p.d.update(func() { p.session, command, requested = s, p.command, p.endRequest != nil })
	if requested {
		return context.Canceled
	}
	if err := p.configure(p.ctx); err != nil {
		return err
	}
	if command != nil {
		if _, err := command.Detach(p.ctx, driver.GraceForever); err != nil {
			return err
		}
	}
	err := s.Run(p.ctx)
	if len(p.ends) > 0 {
		return nil // The program ended before the debugger answered.
	}
	p.d.update(func() { p.view.State = protocol.ProgramRunning })
	return err
}

func (p *program) handleEvents(s driver.Session) ending {
	var exited <-chan struct{}
	p.d.mu.Lock()
	if p.command != nil {
		exited = p.command.Done()
	}
	p.d.mu.Unlock()
	for {
		select {
		case stop := <-p.stops:
			p.recordStop(s, stop)
		case e := <-p.ends:
			return e
		case <-exited:
			return ending{exited: true}
		case <-p.sandbox.Link.Done():
			return ending{}
		}
	}
}

// detach closes the debugger and sets the program's final state. It returns the program's command, if there is one.
func (p *program) detach(s driver.Session, e ending, failed bool) *driver.Process {
	var command *driver.Process
	var requested *ending
	p.d.update(func() { command, requested = p.command, p.endRequest })
	ended := func() bool {
		ctx, cancel := context.WithTimeout(p.ctx, exitGrace)
		defer cancel()
		code, err := command.Wait(ctx)
		if err == nil {
			e.exited, e.code = true, &code
		}
		return err == nil
	}
	// A program that dies takes its debugger with it. That does not count as a failure of the debugger.
	if requested == nil && command != nil && (failed || !e.exited) && ended() {
		failed, e.problem = false, ""
	} else if requested != nil {
		e.kill, e.problem = e.kill || requested.kill, requested.problem
	}
	if e.kill && command != nil {
		command.Signal("KILL")
	}
	if s != nil {
		s.Close(context.WithoutCancel(p.ctx), e.kill)
	}
	if command != nil && (e.kill || e.exited) {
		ended()
	}
	select {
	case <-p.sandbox.Link.Done():
		e, failed = ending{problem: "the sandbox was stopped, or went out of reach"}, false
	default:
	}
	p.d.update(func() {
		p.session, p.stop, p.statuses, p.view.Problem = nil, nil, nil, e.problem
		switch {
		case failed && requested == nil:
			p.view.State = protocol.ProgramFailed
		case e.exited || e.kill:
			p.view.State, p.view.ExitCode = protocol.ProgramExited, e.code
		default:
			p.view.State = protocol.ProgramDetached
		}
		// A request that arrived while the debugger was closing has not been acted on yet.
		if p.endRequest != nil && p.endRequest != requested {
			p.requestEnd(*p.endRequest)
		} else if requested != nil && requested.discard {
			p.cancel()
		}
	})
	return command
}

func (p *program) Started(command *driver.Process) { p.d.update(func() { p.command = command }) }

func (p *program) SetPID(pid int) { p.d.update(func() { p.view.PID = cmp.Or(p.view.PID, pid) }) }

func (p *program) Output(text string) {
	if text != "" {
		p.d.update(func() { p.output.Add([]byte(text)) })
	}
}

func (p *program) Stopped(stop driver.Stop) { driver.TrySend(p.stops, stop) }

func (p *program) Ended(code *int) { driver.TrySend(p.ends, ending{exited: true, code: code}) }

func (p *program) Lost(cause error) { driver.TrySend(p.ends, ending{problem: p.describeError(cause)}) }
