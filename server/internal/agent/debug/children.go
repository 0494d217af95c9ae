package debug

import (
	"context"
	"fmt"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxReleasing bounds the child processes that are being released from their debugger at once.
const maxReleasing = 64

func (c *call) setAutoAttach(in protocol.AutoAttach) (protocol.DebugState, error) {
	if in.Enabled {
		if err := c.authorize("attach", "the children of debugged programs"); err != nil {
			return protocol.DebugState{}, err
		}
	}
	return c.reconfigure(func() error {
		c.autoAttach, c.autoAttachBy = in.Enabled, c.by
		return nil
	})
}

// debugChild starts debugging a child process, and reports whether it did. The caller must hold d.mu.
func (p *program) debugChild(pid int, language, name string, start driver.Connector) bool {
	l, err := p.d.language(language)
	if err != nil || !p.d.autoAttach || p.endRequest != nil {
		return false
	}
	child := &program{
		language: l, sandbox: p.sandbox, parent: p, endsWithGrant: p.endsWithGrant || p.d.autoAttachBy == protocol.ByOutsider,
		view: protocol.DebugProgram{Name: name, By: p.view.By, PID: pid, Parent: p.view.ID, Attached: p.view.Attached},
	}
	return p.d.add(child, start, nil) == nil
}

// Child handles a process that its parent's debugger has paused before its first line. A child that is not to be
// debugged still waits for a debugger, so Child connects to it and detaches at once.
func (p *program) Child(pid int, language string, join driver.Connector) {
	d := p.d
	d.update(func() {
		if p.debugChild(pid, language, fmt.Sprint("process ", pid), join) || d.releasing >= maxReleasing {
			return
		}
		d.releasing++
		go func() {
			defer d.update(func() { d.releasing-- })
			ctx, cancel := context.WithTimeout(context.Background(), driver.Timeout)
			defer cancel()
			if s, err := join(ctx, driver.Host{Sandbox: p.sandbox, Events: discardEvents{p}}); err == nil {
				_, _ = s.Configure(ctx, driver.Settings{Exceptions: protocol.ExceptionsNone})
				_ = s.Run(ctx)
				s.Close(ctx, false)
			}
		}()
	})
}

// markDeadChildren marks as exited the children that ended with their parent, after their debuggers had detached.
func (c *call) markDeadChildren(s driver.Sandbox, tree []*program) {
	alive, err := s.ListProcesses(c.ctx)
	if err != nil {
		return
	}
	c.update(func() {
		for _, p := range tree {
			isAlive := slices.ContainsFunc(alive, func(q link.Process) bool { return q.PID == p.view.PID })
			if p.view.State == protocol.ProgramDetached && !isAlive {
				p.view.State = protocol.ProgramExited
			}
		}
	})
}

// discardEvents is the driver.Events of a child that is connected to only in order to release it.
type discardEvents struct{ parent *program }

func (discardEvents) Started(*driver.Process)                        {}
func (discardEvents) SetPID(int)                                     {}
func (discardEvents) Output(string)                                  {}
func (discardEvents) Stopped(driver.Stop)                            {}
func (discardEvents) BreakpointChanged(int, driver.BreakpointStatus) {}
func (discardEvents) Ended(*int)                                     {}
func (discardEvents) Lost(error)                                     {}

func (u discardEvents) Child(pid int, language string, join driver.Connector) {
	u.parent.Child(pid, language, join)
}

// syncChildWatcher starts or stops watching the sandbox for the children that no debugger reports: Go programs,
// children in another language than their parent's, and children that predate the debugger. The caller must hold d.mu.
func (d *debugger) syncChildWatcher() {
	at := -1
	if d.autoAttach && !d.closed {
		at = slices.IndexFunc(d.programs, (*program).live)
	}
	if at < 0 && d.stopWatching != nil {
		d.stopWatching()
		d.stopWatching = nil
	} else if at >= 0 && d.stopWatching == nil {
		var ctx context.Context
		ctx, d.stopWatching = context.WithCancel(d.lifetime)
		sandbox, seen := d.programs[at].sandbox, map[int]bool{}
		go func() {
			onList := driver.SplitLines(driver.MaxMessage, func(line []byte) {
				if all, err := driver.ParseProcessList(line); err == nil {
					mask := d.newMask()
					d.update(func() { seen = d.debugNewChildren(all, seen, mask) })
				}
			})
			_, _ = sandbox.Start(ctx, driver.Command{Argv: driver.GuestCommand("watch"), Stdout: onList})
		}()
	}
}

// debugNewChildren starts debugging the new descendants of debugged programs. Seen holds the processes that have
// already had a debugger, and the result replaces it. The caller must hold d.mu.
func (d *debugger) debugNewChildren(all []link.Process, seen map[int]bool, mask mask) map[int]bool {
	parents, nowSeen := map[int]int{}, map[int]bool{}
	for _, process := range all {
		parents[process.PID] = process.Parent
	}
	for _, process := range all {
		own := d.programOf(process.PID)
		if own != nil && own.parent != nil && !process.Forked {
			own.view.Name = mask.clip(process.Command, maxName)
		}
		listed := slices.ContainsFunc(d.programs, func(p *program) bool { return p.view.PID == process.PID })
		nowSeen[process.PID] = seen[process.PID] || listed
		if nowSeen[process.PID] || !readyToAttach(process) {
			continue
		}
		const maxGenerations = 32
		for pid, n := process.Parent, 0; pid != 0 && n < maxGenerations; pid, n = parents[pid], n+1 {
			if parent := d.programOf(pid); parent != nil {
				name := mask.clip(process.Command, maxName)
				nowSeen[process.PID] = parent.debugChild(process.PID, process.Language, name, d.attachToChild(process))
				break
			}
		}
	}
	return nowSeen
}

// readyToAttach reports whether a debugger can attach to a process unasked. An interpreter must have had time to start.
func readyToAttach(process link.Process) bool {
	switch {
	case process.Traced || process.Sealed || process.Language == "":
		return false
	case process.Language == "go":
		return !process.Stripped && !process.Forked
	}
	return process.Settled
}

func (d *debugger) attachToChild(process link.Process) driver.Connector {
	return func(ctx context.Context, h driver.Host) (driver.Session, error) {
		l, _ := d.language(process.Language) // debugChild has checked the language.
		inspected, err := h.InspectProcess(ctx, process.PID)
		if err != nil {
			return nil, err
		}
		if why := whyUntraceable(inspected, l.Name); why != "" {
			return nil, driver.Errorf("it %s: see debug_attach", why)
		}
		return l.Attach(ctx, h, inspected)
	}
}
