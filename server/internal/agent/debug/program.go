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
	// maxOutput is how much of a program's output is kept, and keptPrograms how many that have ended.
	maxOutput        = 1 << 20
	maxEndedPrograms = 8
	// exitGrace is how long a program may outlast its debugger's word that it has ended.
	exitGrace = 3 * time.Second
)

// program is one process under a debugger. It is that debugger's driver.Events.
type program struct {
	d        *debugger
	language language
	sandbox  driver.Sandbox
	// launchArgs is how, for one that was.
	launchArgs *protocol.DebugLaunch
	parent     *program
	output     driver.Tail

	// ctx lasts as long as the debugger, or the command that runs on without one.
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
	// outputMark is the end of its output when it was last set going.
	outputMark int
	// endsWithGrant says that the debugger detaches when the grant ends.
	endsWithGrant bool
	// endRequest is what a user or the service has asked of it, if anything.
	endRequest *ending
}

// ending is why a debugger leaves a program.
type ending struct {
	// exited says that the program has, and kill that it is to.
	exited, kill bool
	code         *int
	problem      string
	// discard says that nobody will ask after it.
	discard bool
}

func (p *program) live() bool {
	return slices.Contains([]protocol.ProgramState{protocol.ProgramStarting, protocol.ProgramRunning, protocol.ProgramStopped}, p.view.State)
}

// describe needs d.mu.
func (p *program) describe() protocol.DebugProgram {
	view := p.view
	if view.OutputEnd = p.output.End(); p.stop != nil {
		view.Stop = &p.stop.DebugStop
	}
	return view
}

// add lists a program, in place of any with its id, and starts it. After is called once the
// debugger has left. It needs d.mu.
func (d *debugger) add(p *program, start driver.Connector, after func()) error {
	live := 0
	for _, other := range d.programs {
		if other.live() {
			live++
		}
	}
	if d.closed {
		return protocol.Errorf(protocol.CodeUnavailable, "the session or the server is closing")
	} else if live >= protocol.MaxDebugPrograms {
		return protocol.Errorf(protocol.CodeLimit, "%d programs are being debugged, which is the limit: end one with debug_stop", live)
	}
	if p.view.ID == 0 {
		d.lastProgram++
		p.view.ID = d.lastProgram
	}
	spare := len(d.programs) - live - maxEndedPrograms + 1
	d.programs = append(slices.DeleteFunc(d.programs, func(old *program) bool {
		gone := !old.live() && (spare > 0 || old.view.ID == p.view.ID)
		if gone {
			spare--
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

// requestEnd has the debugger leave a program, if it has not. It needs d.mu.
func (p *program) requestEnd(e ending) {
	if p.endRequest = &e; p.live() && p.session != nil {
		driver.TrySend(p.ends, e)
	} else if e.kill && p.command != nil && p.ctx.Err() == nil {
		go p.command.Signal("KILL")
	} else if p.live() || e.discard {
		p.cancel()
	}
}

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
	} else if err != nil {
		return "the start was cut short"
	}
	return ""
}

// begin gives a program its breakpoints, and lets it go.
func (p *program) begin(s driver.Session) error {
	var command *driver.Process
	var requested bool
	p.d.update(func() { p.session, command, requested = s, p.command, p.endRequest != nil })
	if requested {
		return context.Canceled
	} else if err := p.configure(p.ctx); err != nil {
		return err
	}
	if command != nil {
		if _, err := command.Detach(p.ctx, driver.GraceForever); err != nil {
			return err
		}
	}
	err := s.Run(p.ctx)
	if len(p.ends) > 0 {
		return nil // It was over before the answer came.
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

// detach takes the debugger away, and settles the program's state. It returns its command, if any.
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
	// One that has died by itself takes its debugger with it, and that is no failure of the debugger's.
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
