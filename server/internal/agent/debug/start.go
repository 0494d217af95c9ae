package debug

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const maxName = 200

func (c *call) launch(in protocol.DebugLaunch) (protocol.DebugReport, error) {
	return c.relaunch(in, nil)
}

func (c *call) restart(in protocol.DebugWait) (protocol.DebugReport, error) {
	old, err := c.pick(in.ID, func(p *program) bool { return p.launched != nil && p.live() })
	if err != nil {
		return protocol.DebugReport{}, err
	} else if old.launched == nil {
		return protocol.DebugReport{}, conflict("that program was not launched by the debugger, so it cannot be restarted")
	}
	again := *old.launched
	again.DebugWaitLimit = in.DebugWaitLimit
	return c.relaunch(again, old)
}

// relaunch takes the place of old, unless that is nil.
func (c *call) relaunch(in protocol.DebugLaunch, old *program) (report protocol.DebugReport, err error) {
	l := driver.Launch{Program: absolute(in.Program), Test: in.Test, Args: in.Args, Runtime: in.Runtime}
	if in.Dir != "" {
		l.Dir = absolute(in.Dir)
	}
	for _, name := range slices.Sorted(maps.Keys(in.Env)) {
		if name == "" || strings.Contains(name, "=") {
			return report, invalid("%.64q is not the name of a variable", name)
		}
		l.Env = append(l.Env, name+"="+in.Env[name])
	}
	p := &program{launched: &in, leased: c.lease != nil, view: protocol.DebugProgram{By: c.by}}
	p.view.Name = c.mask.clip(strings.TrimSpace(shown(l.Program)+" "+l.Test), maxName)
	if err := c.pass("launch", "%s", inWords(l)); err != nil {
		return report, err
	} else if p.sandbox, err = c.sandbox(c.ctx); err != nil {
		return report, err
	} else if p.language, err = c.languageOf(p.sandbox, l.Program, in.Language); err != nil {
		return report, err
	}
	if old != nil {
		if err := c.finish(old); err != nil {
			return report, err
		}
	}
	var stops int
	err = c.change(func() error {
		if stops = c.lastStop; old != nil && slices.Contains(c.programs, old) {
			p.view.ID = old.view.ID
		} else if old != nil && slices.ContainsFunc(c.programs, func(q *program) bool { return q.view.ID == old.view.ID }) {
			return conflict("another call has just restarted program %d: call debug_wait", old.view.ID)
		}
		return c.add(p, func(ctx context.Context, h driver.Host) (driver.Session, error) { return p.language.Launch(ctx, h, l) }, nil)
	})
	if err != nil {
		return report, err
	}
	return c.next(p, stops, in.DebugWaitLimit)
}

// inWords is all that a launch will do, for the gate.
func inWords(l driver.Launch) string {
	words := slices.Concat(l.Env, l.Runtime, []string{shown(l.Program)}, l.Args)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, ` "'\()`) {
			words[i] = strconv.Quote(word)
		}
	}
	if l.Test != "" {
		words = append(words, fmt.Sprintf("(the test %q)", l.Test))
	}
	if l.Dir != "" {
		words = append(words, fmt.Sprintf("(in %q)", l.Dir))
	}
	return strings.Join(words, " ")
}

// languageOf also sees that a program of the project's exists.
func (c *call) languageOf(s driver.Sandbox, program, named string) (language, error) {
	info, err := s.Stat(c.ctx, program)
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeNotFound {
		return language{}, protocol.Errorf(protocol.CodeNotFound, "the project has no %.300q", shown(program))
	}
	if at := slices.IndexFunc(c.languages, func(l language) bool { return l.has(program) }); named == "" && at >= 0 && info.Kind != protocol.KindFolder {
		return c.languages[at], nil
	} else if named == "" && info.Kind == protocol.KindFolder {
		named = "go"
	}
	return c.language(named)
}

func (c *call) attach(in protocol.DebugAttach) (report protocol.DebugReport, err error) {
	p := &program{leased: c.lease != nil, view: protocol.DebugProgram{By: c.by, PID: in.PID, Attached: true}}
	if p.sandbox, err = c.sandbox(c.ctx); err != nil {
		return report, err
	}
	process, err := p.sandbox.Examine(c.ctx, in.PID)
	if err != nil {
		return report, err
	}
	c.mu.Lock()
	err = c.vacant(in.PID)
	c.mu.Unlock()
	if p.view.Name = c.mask.clip(process.Command, maxName); err != nil {
		return report, err
	} else if process.Traced {
		return report, conflict("another debugger is tracing process %d", in.PID)
	} else if err := c.pass("attach", "%d %s", in.PID, p.view.Name); err != nil {
		return report, err
	}
	var under *grant
	reseal := func() {}
	if why := obstacle(process, cmp.Or(in.Language, process.Language)); why != "" {
		if under, reseal, err = c.unseal(in.PID, why); err != nil {
			return report, err
		}
		process, err = p.sandbox.Examine(c.ctx, in.PID)
	}
	if err == nil {
		p.language, err = c.language(cmp.Or(in.Language, process.Language))
	}
	if err == nil {
		err = c.change(func() error {
			if p.leased = p.leased || under != nil; under != nil && under != c.grant {
				return errNoGrant
			} else if err := c.vacant(in.PID); err != nil {
				return err
			}
			return c.add(p, attachTo(p.language, process), reseal)
		})
	}
	if err != nil {
		reseal()
		return report, err
	}
	c.await(c.ctx, startTimeout, func() bool { return p.view.State != protocol.ProgramStarting })
	if report = c.report(p); report.Program.State == protocol.ProgramFailed {
		return report, driver.Failure("cannot attach to process %d: %s", in.PID, report.Program.Problem)
	}
	return report, nil
}

func attachTo(l language, process link.Process) driver.Join {
	return func(ctx context.Context, h driver.Host) (driver.Session, error) { return l.Attach(ctx, h, process) }
}

// holder returns the program that is debugging a process, if any. It needs d.mu.
func (d *debugger) holder(pid int) *program {
	for _, p := range d.programs {
		if p.live() && p.view.PID == pid {
			return p
		}
	}
	return nil
}

// vacant needs d.mu.
func (d *debugger) vacant(pid int) error {
	if p := d.holder(pid); p != nil {
		return conflict("process %d is being debugged already, as program %d", pid, p.view.ID)
	}
	return nil
}

func (c *call) processes(in protocol.DebugPage) (out protocol.DebugProcesses, err error) {
	s, err := c.sandbox(c.ctx)
	if err != nil {
		return out, err
	}
	all, err := s.Census(c.ctx)
	out.Processes, out.NextOffset = fit(in.Offset, driver.From(all, in.Offset), pageItems, func(p link.Process) protocol.DebugProcess {
		p.Command = c.mask.clip(p.Command, 300)
		c.mu.Lock()
		defer c.mu.Unlock()
		if p.Program = 0; c.holder(p.PID) != nil {
			p.Program = c.holder(p.PID).view.ID
		}
		return p.DebugProcess
	})
	return out, err
}
