package debug

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// defaultWait is how long a call waits for a stop, unless the caller gives a timeout.
	// A program that is still starting first gets up to startTimeout.
	defaultWait  = 10 * time.Second
	startTimeout = 45 * time.Second
)

func (c *call) status(struct{}) (protocol.DebugState, error) {
	c.mu.Lock()
	state := c.state()
	c.mu.Unlock()
	// Conditions are not masked for the user, who edits them and would send the stars back.
	for i := range state.Breakpoints {
		if b := &state.Breakpoints[i]; c.by != protocol.ByUser {
			b.Condition, b.Log = c.mask.text(b.Condition), c.mask.text(b.Log)
		}
	}
	return state, nil
}

func isStopped(p *program) bool { return p.stop != nil }

// selectProgram finds a program by its id. If id is 0, it picks the only program that matches, or else the only
// live program, or else the newest.
func (c *call) selectProgram(id int, matches func(*program) bool) (*program, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if id != 0 {
		if at := slices.IndexFunc(c.programs, func(p *program) bool { return p.view.ID == id }); at >= 0 {
			return c.programs[at], nil
		}
		return nil, protocol.Errorf(protocol.CodeNotFound, "there is no program %d: see debug_status", id)
	}
	if len(c.programs) == 0 {
		return nil, protocol.Errorf(protocol.CodeNotFound, "nothing is being debugged: call debug_launch or debug_attach")
	}
	for _, matches := range []func(*program) bool{matches, (*program).live} {
		var names []string
		var found *program
		for _, p := range c.programs {
			if matches(p) {
				found, names = p, append(names, fmt.Sprintf("%d (%.40s)", p.view.ID, p.view.Name))
			}
		}
		if len(names) > 1 {
			return nil, invalid(`give "id" as one of %s`, strings.Join(names, ", "))
		}
		if found != nil {
			return found, nil
		}
	}
	return c.programs[len(c.programs)-1], nil
}

// errNotStopped is the error for a call that needs the program to be stopped. The caller must hold d.mu.
func (p *program) errNotStopped() error {
	advice := "get_output still has what it wrote"
	switch p.view.State {
	case protocol.ProgramStarting:
		advice = "call debug_wait"
	case protocol.ProgramRunning:
		advice = "call debug_pause, or debug_wait for a breakpoint"
	}
	return conflict("program %d is not stopped, but %s: %s", p.view.ID, p.view.State, advice)
}

// descendsFrom reports whether p is the given program or one of its descendants.
func (p *program) descendsFrom(from *program) bool {
	return p != nil && (p == from || p.parent.descendsFrom(from))
}

// awaitStop waits until the program ends, or until it or a descendant is at a stop whose number is greater than after.
func (c *call) awaitStop(p *program, after int, limit protocol.DebugWaitLimit) (protocol.DebugReport, error) {
	wait := defaultWait
	if limit.TimeoutSeconds != nil {
		wait = time.Duration(*limit.TimeoutSeconds) * time.Second
	} else {
		c.await(c.ctx, startTimeout, func() bool { return p.view.State != protocol.ProgramStarting })
	}
	found := p
	c.await(c.ctx, wait, func() bool {
		at := slices.IndexFunc(c.programs, func(q *program) bool { return q.stop != nil && q.stop.Number > after && q.descendsFrom(p) })
		if at >= 0 {
			found = c.programs[at]
		}
		return at >= 0 || !p.live()
	})
	return c.report(found), nil
}

func (c *call) wait(in protocol.DebugWait) (protocol.DebugReport, error) {
	p, err := c.selectProgram(in.ID, func(p *program) bool { return p.live() && (p.parent == nil || !p.parent.live()) })
	if err != nil {
		return protocol.DebugReport{}, err
	}
	return c.awaitStop(p, 0, in.DebugWaitLimit)
}

func (c *call) step(in protocol.DebugStep) (protocol.DebugReport, error) {
	return c.resume(in.DebugWait, cmp.Or(in.Step, protocol.StepOver))
}

func (c *call) resume(in protocol.DebugWait, step protocol.StepKind) (protocol.DebugReport, error) {
	p, err := c.selectProgram(in.ID, isStopped)
	if err != nil {
		return protocol.DebugReport{}, err
	}
	var at *stop
	var stops int
	err = c.updateIfGranted(func() error {
		at, stops = p.stop, c.lastStop
		if at == nil {
			return p.errNotStopped()
		}
		p.stop, p.view.State, p.outputMark = nil, protocol.ProgramRunning, p.output.End()
		p.endsWithGrant = p.endsWithGrant || c.callerGrant != nil
		return nil
	})
	if err != nil {
		return protocol.DebugReport{}, err
	}
	// This uses the program's context, so that a caller who disconnects cannot leave the state out of step with the program.
	err = at.session.Resume(p.ctx, at.Thread, step)
	// A debugger may report an error because the program ended at once, so the state gets a moment to show that.
	if err != nil && !c.await(c.ctx, exitGrace/3, func() bool { return p.view.State != protocol.ProgramRunning }) {
		c.update(func() {
			if p.view.State == protocol.ProgramRunning {
				p.stop, p.view.State = at, protocol.ProgramStopped
			}
		})
		return protocol.DebugReport{}, err
	}
	return c.awaitStop(p, stops, in.DebugWaitLimit)
}

func (c *call) pause(in protocol.DebugWait) (protocol.DebugReport, error) {
	p, err := c.selectProgram(in.ID, func(p *program) bool { return p.view.State == protocol.ProgramRunning })
	if err != nil {
		return protocol.DebugReport{}, err
	}
	c.await(c.ctx, defaultWait, func() bool { return p.view.State != protocol.ProgramStarting })
	var s driver.Session
	var stops int
	err = c.updateIfGranted(func() error {
		if p.view.State == protocol.ProgramRunning {
			s, stops, p.endsWithGrant = p.session, c.lastStop, p.endsWithGrant || c.callerGrant != nil
		} else if p.stop == nil {
			return p.errNotStopped()
		}
		return nil
	})
	if err == nil && s != nil {
		err = s.Pause(c.ctx)
	}
	if err != nil {
		return protocol.DebugReport{}, err
	}
	return c.awaitStop(p, stops, in.DebugWaitLimit)
}

func (c *call) stop(in protocol.DebugTarget) (protocol.DebugReport, error) {
	p, err := c.selectProgram(in.ID, func(p *program) bool { return p.live() && (p.parent == nil || !p.parent.live()) })
	if err == nil {
		err = c.endTree(p)
	}
	if err != nil {
		return protocol.DebugReport{}, err
	}
	return c.report(p), nil
}

// endTree kills a launched program, or detaches from an attached program. It also detaches from the program's descendants.
func (c *call) endTree(p *program) error {
	var tree []*program
	err := c.updateIfGranted(func() error {
		for _, q := range c.programs {
			if q.descendsFrom(p) {
				tree = append(tree, q)
				q.requestEnd(ending{kill: q.launchArgs != nil})
			}
		}
		return nil
	})
	finished := func() bool {
		return !slices.ContainsFunc(tree, func(q *program) bool {
			return q.live() || q.command != nil && q.view.State == protocol.ProgramDetached && q.ctx.Err() == nil
		})
	}
	if err == nil && !c.await(c.ctx, driver.Timeout, finished) {
		return driver.Errorf("the debugger is slow to let go: see debug_status")
	}
	if err == nil && p.launchArgs != nil && len(tree) > 1 {
		c.markDeadChildren(p.sandbox, tree)
	}
	return err
}
