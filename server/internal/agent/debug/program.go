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
	// keptOutput is how much of a program's output is kept, and keptPrograms how many that have ended.
	keptOutput   = 1 << 20
	keptPrograms = 8
	// exitGrace is how long a program may outlast its debugger's word that it has ended.
	exitGrace = 3 * time.Second
)

// program is one process under a debugger. It is that debugger's driver.Events.
type program struct {
	d        *debugger
	language language
	sandbox  driver.Sandbox
	// launched is how, for one that was.
	launched *protocol.DebugLaunch
	parent   *program
	output   driver.Tail

	// ctx lasts as long as the debugger, or the command that runs on without one.
	ctx    context.Context
	cancel context.CancelFunc
	stops  chan driver.Stop
	ends   chan ending
	// configuring holds a token during each change of settings.
	configuring chan struct{}

	// These are guarded by d.mu.
	view    protocol.DebugProgram
	session driver.Session
	command *driver.Process
	placed  map[int]driver.Placement
	at      *stop // Set while it is stopped.
	// since is the end of its output when it was last set going.
	since int
	// leased says that the debugger detaches when the grant ends.
	leased bool
	// ordered is what a user or the service has asked of it, if anything.
	ordered *ending
}

// ending is why a debugger leaves a program.
type ending struct {
	// exited says that the program has, and kill that it is to.
	exited, kill bool
	code         *int
	problem      string
	// forget says that nobody will ask after it.
	forget bool
}

func (p *program) live() bool {
	return slices.Contains([]protocol.ProgramState{protocol.ProgramStarting, protocol.ProgramRunning, protocol.ProgramStopped}, p.view.State)
}

// describe needs d.mu.
func (p *program) describe() protocol.DebugProgram {
	view := p.view
	if view.OutputEnd = p.output.End(); p.at != nil {
		view.Stop = &p.at.DebugStop
	}
	return view
}

// add lists a program, in place of any with its id, and starts it. After is called once the
// debugger has left. It needs d.mu.
func (d *debugger) add(p *program, start driver.Join, after func()) error {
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
	spare := len(d.programs) - live - keptPrograms + 1
	d.programs = append(slices.DeleteFunc(d.programs, func(old *program) bool {
		gone := !old.live() && (spare > 0 || old.view.ID == p.view.ID)
		if gone {
			spare--
			old.cancel()
		}
		return gone
	}), p)
	p.d, p.view.State, p.view.Language, p.output.Limit = d, protocol.ProgramStarting, p.language.Name, keptOutput
	p.stops, p.ends, p.placed = make(chan driver.Stop, 1), make(chan ending, 1), map[int]driver.Placement{}
	p.configuring = make(chan struct{}, 1)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	d.tasks.Go(func() { p.run(start, after) })
	return nil
}

// order has the debugger leave a program, if it has not. It needs d.mu.
func (p *program) order(e ending) {
	if p.ordered = &e; p.live() && p.session != nil {
		driver.Offer(p.ends, e)
	} else if e.kill && p.command != nil && p.ctx.Err() == nil {
		go p.command.Signal("KILL")
	} else if p.live() || e.forget {
		p.cancel()
	}
}

func (p *program) run(start driver.Join, after func()) {
	defer p.cancel()
	s, err := start(p.ctx, driver.Host{Sandbox: p.sandbox, Events: p})
	if err != nil {
		s = nil
	} else {
		err = p.begin(s)
	}
	e := ending{kill: p.launched != nil, problem: p.explain(err)}
	if err == nil {
		e = p.follow(s)
	}
	command := p.leave(s, e, err != nil)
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

// explain returns what a caller may see of an error.
func (p *program) explain(err error) string {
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
	var ordered bool
	p.d.update(func() { p.session, command, ordered = s, p.command, p.ordered != nil })
	if ordered {
		return context.Canceled
	} else if err := p.configure(p.ctx); err != nil {
		return err
	}
	if command != nil {
		if _, err := command.Detach(p.ctx, driver.RunsOn); err != nil {
			return err
		}
	}
	err := s.Go(p.ctx)
	if len(p.ends) > 0 {
		return nil // It was over before the answer came.
	}
	p.d.update(func() { p.view.State = protocol.ProgramRunning })
	return err
}

func (p *program) follow(s driver.Session) ending {
	var exited <-chan struct{}
	p.d.mu.Lock()
	if p.command != nil {
		exited = p.command.Done()
	}
	p.d.mu.Unlock()
	for {
		select {
		case stop := <-p.stops:
			p.arrive(s, stop)
		case e := <-p.ends:
			return e
		case <-exited:
			return ending{exited: true}
		case <-p.sandbox.Link.Done():
			return ending{}
		}
	}
}

// leave takes the debugger away, and settles the program's state. It returns its command, if any.
func (p *program) leave(s driver.Session, e ending, failed bool) *driver.Process {
	var command *driver.Process
	var ordered *ending
	p.d.update(func() { command, ordered = p.command, p.ordered })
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
	if ordered == nil && command != nil && (failed || !e.exited) && ended() {
		failed, e.problem = false, ""
	} else if ordered != nil {
		e.kill, e.problem = e.kill || ordered.kill, ordered.problem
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
		p.session, p.at, p.placed, p.view.Problem = nil, nil, nil, e.problem
		switch {
		case failed && ordered == nil:
			p.view.State = protocol.ProgramFailed
		case e.exited || e.kill:
			p.view.State, p.view.ExitCode = protocol.ProgramExited, e.code
		default:
			p.view.State = protocol.ProgramDetached
		}
		if p.ordered != nil && p.ordered != ordered {
			p.order(*p.ordered)
		} else if ordered != nil && ordered.forget {
			p.cancel()
		}
	})
	return command
}

func (p *program) Runs(command *driver.Process) { p.d.update(func() { p.command = command }) }

func (p *program) Named(pid int) { p.d.update(func() { p.view.PID = cmp.Or(p.view.PID, pid) }) }

func (p *program) Output(text string) {
	if text != "" {
		p.d.update(func() { p.output.Add([]byte(text)) })
	}
}

func (p *program) Stopped(stop driver.Stop) { driver.Offer(p.stops, stop) }

func (p *program) Ended(code *int) { driver.Offer(p.ends, ending{exited: true, code: code}) }

func (p *program) Lost(cause error) { driver.Offer(p.ends, ending{problem: p.explain(cause)}) }
