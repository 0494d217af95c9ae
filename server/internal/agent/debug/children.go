package debug

import (
	"context"
	"fmt"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxReleasing bounds the children that are being let go at once.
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

// debugChild needs d.mu.
func (p *program) debugChild(pid int, language, name string, start driver.Connector) bool {
	l, err := p.d.language(language)
	return err == nil && p.d.autoAttach && p.endRequest == nil && p.d.add(&program{
		language: l, sandbox: p.sandbox, parent: p, endsWithGrant: p.endsWithGrant || p.d.autoAttachBy == protocol.ByOutsider,
		view: protocol.DebugProgram{Name: name, By: p.view.By, PID: pid, Parent: p.view.ID, Attached: p.view.Attached},
	}, start, nil) == nil
}

// Child hears of one that its parent's debugger has caught before its first line.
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

// markDeadChildren finds the children that have ended with their parent, after their debuggers left them.
func (c *call) markDeadChildren(s driver.Sandbox, tree []*program) {
	alive, err := s.ListProcesses(c.ctx)
	c.update(func() {
		for _, p := range tree {
			if err == nil && p.view.State == protocol.ProgramDetached && !slices.ContainsFunc(alive, func(q link.Process) bool { return q.PID == p.view.PID }) {
				p.view.State = protocol.ProgramExited
			}
		}
	})
}

// discardEvents is the driver.Events of a child that is joined only to be let go.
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

// syncChildWatcher starts or ends the search for the children that no debugger catches: those in
// Go, those in another language than their parent's, and those that were there before. It needs d.mu.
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
			_, _ = sandbox.Start(ctx, driver.Command{Argv: driver.GuestCommand("watch"), Stdout: driver.SplitLines(driver.MaxMessage, func(line []byte) {
				if all, err := driver.ParseProcessList(line); err == nil {
					mask := d.newMask()
					d.update(func() { seen = d.debugNewChildren(all, seen, mask) })
				}
			})})
		}()
	}
}

// debugNewChildren takes and returns the processes that have had a debugger. It needs d.mu.
func (d *debugger) debugNewChildren(all []link.Process, seen map[int]bool, mask mask) map[int]bool {
	parents, still := map[int]int{}, map[int]bool{}
	for _, process := range all {
		parents[process.PID] = process.Parent
	}
	for _, process := range all {
		own := d.programOf(process.PID)
		if own != nil && own.parent != nil && !process.Forked {
			own.view.Name = mask.clip(process.Command, maxName)
		}
		still[process.PID] = seen[process.PID] || slices.ContainsFunc(d.programs, func(p *program) bool { return p.view.PID == process.PID })
		ripe := process.Language == "go" && !process.Stripped && !process.Forked || process.Language != "go" && process.Language != "" && process.Settled
		if still[process.PID] || !ripe || process.Traced || process.Sealed {
			continue
		}
		const maxGenerations = 32
		for pid, n := process.Parent, 0; pid != 0 && n < maxGenerations; pid, n = parents[pid], n+1 {
			if parent := d.programOf(pid); parent != nil {
				still[process.PID] = parent.debugChild(process.PID, process.Language, mask.clip(process.Command, maxName), func(ctx context.Context, h driver.Host) (driver.Session, error) {
					l, _ := d.language(process.Language) // Adopt has found it.
					examined, err := h.InspectProcess(ctx, process.PID)
					if why := whyUntraceable(examined, l.Name); err == nil && why != "" {
						err = driver.Errorf("it %s: see debug_attach", why)
					}
					if err != nil {
						return nil, err
					}
					return l.Attach(ctx, h, examined)
				})
				break
			}
		}
	}
	return still
}
