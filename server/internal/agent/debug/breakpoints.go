package debug

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (c *call) setBreakpoint(in protocol.NewBreakpoint) (protocol.Breakpoint, error) {
	b := protocol.Breakpoint{Function: strings.TrimSpace(in.Function), Condition: strings.TrimSpace(in.Condition), Log: in.Log, By: c.by}
	var err error
	switch inFile := in.Path != "" || in.Line != 0 || in.Text != ""; {
	case inFile == (b.Function != ""), inFile && (in.Path == "" || in.Line == 0 && strings.TrimSpace(in.Text) == ""):
		return b, invalid(`give "path" with "line" or "text", or else "function" alone`)
	case !inFile && b.Log != "":
		return b, invalid(`"log" needs a line, and not a function`)
	case inFile:
		b.Path = absolutePath(in.Path)
		b.Line, err = c.findLine(b.Path, in.Line, strings.TrimSpace(in.Text))
	}
	if err == nil && b.Condition+b.Log != "" {
		err = c.authorize("breakpoint", "%s", describeBreakpointCode(b))
	}
	if err != nil {
		return b, err
	}
	err = c.updateIfGranted(func() error {
		others := slices.DeleteFunc(slices.Clone(c.breakpoints), func(old protocol.Breakpoint) bool {
			return old.ID == in.Replaces || old.Path == b.Path && old.Line == b.Line && old.Function == b.Function
		})
		if len(others) >= protocol.MaxBreakpoints {
			return protocol.Errorf(protocol.CodeLimit, "there are %d breakpoints, which is the limit: remove some", len(others))
		}
		c.lastBreakpoint++
		b.ID = c.lastBreakpoint
		c.breakpoints = append(others, b)
		return nil
	})
	c.configure(c.ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.describeBreakpoint(b), err
}

// describeBreakpointCode says where a breakpoint is and what code it runs, for the gate.
func describeBreakpointCode(b protocol.Breakpoint) string {
	text := cmp.Or(b.Function, fmt.Sprint(displayPath(b.Path), ":", b.Line))
	if b.Condition != "" {
		text += fmt.Sprintf(" if %q", b.Condition)
	}
	if b.Log != "" {
		text += fmt.Sprintf(" log %q", b.Log)
	}
	return text
}

func (c *call) findLine(file string, near int, text string) (int, error) {
	s, err := c.sandbox(c.ctx)
	if err != nil {
		return 0, err
	}
	source, err := s.Read(c.ctx, file)
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeOutside && text == "" {
		return near, nil // A file outside the project cannot be read, so its line number is not checked.
	}
	if err != nil {
		return 0, err
	}
	return lineOf(source, near, text)
}

// lineOf returns the number of the line that contains text, and of several the nearest to near. If near is 0, it
// prefers a line that equals the text. With no text it only checks that the line near exists.
func lineOf(source string, near int, text string) (int, error) {
	var containing, equal []int
	count := 0
	for line := range strings.Lines(source) {
		count++
		if text == "" || !strings.Contains(line, text) {
			continue
		}
		containing = append(containing, count)
		if strings.TrimSpace(line) == text {
			equal = append(equal, count)
		}
	}
	switch {
	case text == "" && near > count:
		return 0, invalid("the file has only %d lines", count)
	case text == "":
		return near, nil
	case len(containing) == 0:
		return 0, protocol.Errorf(protocol.CodeNotFound, "no line of the file has %.100q", text)
	case near != 0 || len(containing) == 1:
		distance := func(line int) int { return max(line-near, near-line) }
		return slices.MinFunc(containing, func(a, b int) int { return distance(a) - distance(b) }), nil
	case len(equal) == 1:
		return equal[0], nil
	}
	examples := containing[:min(len(containing), 10)]
	return 0, invalid(`%d lines have that text, such as %v: give more of it, or "line" too`, len(containing), examples)
}

func (c *call) removeBreakpoint(in protocol.BreakpointRemoval) (protocol.DebugState, error) {
	return c.reconfigure(func() error {
		named := func(b protocol.Breakpoint) bool { return in.All || b.ID == in.Breakpoint }
		if in.All == (in.Breakpoint != 0) {
			return invalid(`give "breakpoint" or "all"`)
		}
		if !in.All && !slices.ContainsFunc(c.breakpoints, named) {
			return protocol.Errorf(protocol.CodeNotFound, "there is no breakpoint %d: see debug_status", in.Breakpoint)
		}
		c.breakpoints = slices.DeleteFunc(c.breakpoints, named)
		return nil
	})
}

func (c *call) setExceptions(in protocol.ExceptionChoice) (protocol.DebugState, error) {
	return c.reconfigure(func() error {
		c.exceptions, c.exceptionsBy = in.Mode, c.by
		return nil
	})
}

func (c *call) reconfigure(edit func() error) (protocol.DebugState, error) {
	if err := c.updateIfGranted(edit); err != nil {
		return protocol.DebugState{}, err
	}
	c.configure(c.ctx)
	return c.status(struct{}{})
}

// describeBreakpoint adds what the programs' debuggers say of a breakpoint. The caller must hold d.mu.
func (d *debugger) describeBreakpoint(b protocol.Breakpoint) protocol.Breakpoint {
	for _, p := range d.programs {
		b.Verified, b.Problem = b.Verified || p.statuses[b.ID].Verified, cmp.Or(b.Problem, p.statuses[b.ID].Problem)
	}
	b.Path = displayPath(b.Path)
	if b.Verified {
		b.Problem = ""
	}
	return b
}

// configure sends the settings to every program's debugger. It waits for them at most defaultWait, or until ctx ends.
func (d *debugger) configure(ctx context.Context) {
	d.mu.Lock()
	programs := slices.Clone(d.programs)
	d.mu.Unlock()
	ctx, done := context.WithTimeout(ctx, defaultWait)
	var all sync.WaitGroup
	for _, p := range programs {
		all.Go(func() {
			if err := p.configure(p.ctx); err != nil && p.ctx.Err() == nil {
				d.Log.Debug("a debugger did not take its breakpoints", "session", d.session.ID, "error", err)
			}
		})
	}
	go func() {
		all.Wait()
		done()
	}()
	<-ctx.Done()
}

func (p *program) configure(ctx context.Context) error {
	select {
	case p.configuring <- struct{}{}:
		defer func() { <-p.configuring }()
	case <-ctx.Done():
		return ctx.Err()
	}
	d := p.d
	d.mu.Lock()
	s, settings := p.session, driver.Settings{Exceptions: d.exceptions, AutoAttach: d.autoAttach}
	for _, b := range d.breakpoints {
		if p.language.handles(b.Path) || !slices.ContainsFunc(d.languages, func(l language) bool { return l.handles(b.Path) }) {
			settings.Breakpoints = append(settings.Breakpoints, b)
		}
	}
	maps.DeleteFunc(p.statuses, func(id int, _ driver.BreakpointStatus) bool { return !d.hasBreakpoint(id) })
	d.mu.Unlock()
	if s == nil {
		return nil
	}
	statuses, err := s.Configure(ctx, settings)
	for id, status := range statuses {
		p.BreakpointChanged(id, status)
	}
	return err
}

// hasBreakpoint reports whether a breakpoint still exists. The caller must hold d.mu.
func (d *debugger) hasBreakpoint(id int) bool {
	return slices.ContainsFunc(d.breakpoints, func(b protocol.Breakpoint) bool { return b.ID == id })
}

func (p *program) BreakpointChanged(id int, status driver.BreakpointStatus) {
	if status.Problem != "" {
		status.Problem = p.d.newMask().clip(status.Problem, 300)
	}
	p.d.update(func() {
		if p.statuses != nil && p.d.hasBreakpoint(id) {
			p.statuses[id] = status
		}
	})
}
