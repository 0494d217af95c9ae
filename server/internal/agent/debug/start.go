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
	old, err := c.selectProgram(in.ID, func(p *program) bool { return p.launchArgs != nil && p.live() })
	if err != nil {
		return protocol.DebugReport{}, err
	}
	if old.launchArgs == nil {
		return protocol.DebugReport{}, conflict("that program was not launched by the debugger, so it cannot be restarted")
	}
	again := *old.launchArgs
	again.DebugWaitLimit = in.DebugWaitLimit
	return c.relaunch(again, old)
}

// relaunch launches a program. If old is not nil, it first ends that program and reuses its id.
func (c *call) relaunch(in protocol.DebugLaunch, old *program) (report protocol.DebugReport, err error) {
	l := driver.Launch{Program: absolutePath(in.Program), Test: in.Test, Args: in.Args, Runtime: in.Runtime}
	if in.Dir != "" {
		l.Dir = absolutePath(in.Dir)
	}
	for _, name := range slices.Sorted(maps.Keys(in.Env)) {
		if name == "" || strings.Contains(name, "=") {
			return report, invalid("%.64q is not the name of a variable", name)
		}
		l.Env = append(l.Env, name+"="+in.Env[name])
	}
	p := &program{launchArgs: &in, endsWithGrant: c.callerGrant != nil, view: protocol.DebugProgram{By: c.by}}
	p.view.Name = c.mask.clip(strings.TrimSpace(displayPath(l.Program)+" "+l.Test), maxName)
	if err := c.authorize("launch", "%s", describeLaunch(l)); err != nil {
		return report, err
	}
	p.sandbox, err = c.sandbox(c.ctx)
	if err != nil {
		return report, err
	}
	p.language, err = c.languageOf(p.sandbox, l.Program, in.Language)
	if err != nil {
		return report, err
	}
	if old != nil {
		if err := c.endTree(old); err != nil {
			return report, err
		}
	}
	var stops int
	err = c.updateIfGranted(func() error {
		stops = c.lastStop
		if old != nil && slices.Contains(c.programs, old) {
			p.view.ID = old.view.ID
		} else if old != nil && slices.ContainsFunc(c.programs, func(q *program) bool { return q.view.ID == old.view.ID }) {
			return conflict("another call has just restarted program %d: call debug_wait", old.view.ID)
		}
		return c.add(p, func(ctx context.Context, h driver.Host) (driver.Session, error) { return p.language.Launch(ctx, h, l) }, nil)
	})
	if err != nil {
		return report, err
	}
	return c.awaitStop(p, stops, in.DebugWaitLimit)
}

// describeLaunch says everything that a launch will run, for the gate.
func describeLaunch(l driver.Launch) string {
	words := slices.Concat(l.Env, l.Runtime, []string{displayPath(l.Program)}, l.Args)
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

// languageOf picks the language by name, or else from the program's path. It also checks that a program in the project exists.
func (c *call) languageOf(s driver.Sandbox, program, named string) (language, error) {
	info, err := s.Stat(c.ctx, program)
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeNotFound {
		return language{}, protocol.Errorf(protocol.CodeNotFound, "the project has no %.300q", displayPath(program))
	}
	byExtension := slices.IndexFunc(c.languages, func(l language) bool { return l.handles(program) })
	switch {
	case named != "":
	case info.Kind == protocol.KindFolder:
		named = "go"
	case byExtension >= 0:
		return c.languages[byExtension], nil
	}
	return c.language(named)
}

func (c *call) attach(in protocol.DebugAttach) (report protocol.DebugReport, err error) {
	p := &program{endsWithGrant: c.callerGrant != nil, view: protocol.DebugProgram{By: c.by, PID: in.PID, Attached: true}}
	if p.sandbox, err = c.sandbox(c.ctx); err != nil {
		return report, err
	}
	process, err := p.sandbox.InspectProcess(c.ctx, in.PID)
	if err != nil {
		return report, err
	}
	c.mu.Lock()
	err = c.checkNotDebugged(in.PID)
	c.mu.Unlock()
	if err != nil {
		return report, err
	}
	if process.Traced {
		return report, conflict("another debugger is tracing process %d", in.PID)
	}
	p.view.Name = c.mask.clip(process.Command, maxName)
	if err := c.authorize("attach", "%d %s", in.PID, p.view.Name); err != nil {
		return report, err
	}
	var sidecarGrant *grant
	reseal := func() {}
	if why := whyUntraceable(process, cmp.Or(in.Language, process.Language)); why != "" {
		if sidecarGrant, reseal, err = c.unseal(in.PID, why); err != nil {
			return report, err
		}
		process, err = p.sandbox.InspectProcess(c.ctx, in.PID)
	}
	if err == nil {
		p.language, err = c.language(cmp.Or(in.Language, process.Language))
	}
	if err == nil {
		err = c.updateIfGranted(func() error {
			if sidecarGrant != nil && sidecarGrant != c.grant {
				return errNoGrant
			}
			p.endsWithGrant = p.endsWithGrant || sidecarGrant != nil
			if err := c.checkNotDebugged(in.PID); err != nil {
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
	report = c.report(p)
	if report.Program.State == protocol.ProgramFailed {
		return report, driver.Errorf("cannot attach to process %d: %s", in.PID, report.Program.Problem)
	}
	return report, nil
}

func attachTo(l language, process link.Process) driver.Connector {
	return func(ctx context.Context, h driver.Host) (driver.Session, error) { return l.Attach(ctx, h, process) }
}

// programOf returns the live program that has this pid, or nil. The caller must hold d.mu.
func (d *debugger) programOf(pid int) *program {
	for _, p := range d.programs {
		if p.live() && p.view.PID == pid {
			return p
		}
	}
	return nil
}

// checkNotDebugged refuses a process that is being debugged already. The caller must hold d.mu.
func (d *debugger) checkNotDebugged(pid int) error {
	if p := d.programOf(pid); p != nil {
		return conflict("process %d is being debugged already, as program %d", pid, p.view.ID)
	}
	return nil
}

func (c *call) processes(in protocol.DebugPage) (out protocol.DebugProcesses, err error) {
	s, err := c.sandbox(c.ctx)
	if err != nil {
		return out, err
	}
	all, err := s.ListProcesses(c.ctx)
	out.Processes, out.NextOffset = paginate(in.Offset, driver.Skip(all, in.Offset), pageItems, func(p link.Process) protocol.DebugProcess {
		p.Command = c.mask.clip(p.Command, 300)
		c.mu.Lock()
		defer c.mu.Unlock()
		p.Program = 0 // The sandbox's own value is not trusted.
		if debugged := c.programOf(p.PID); debugged != nil {
			p.Program = debugged.view.ID
		}
		return p.DebugProcess
	})
	return out, err
}
