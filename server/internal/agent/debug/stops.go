package debug

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

// These limit what the report of a stop holds.
const (
	reportFrames = 12
	reportLocals = 40
	reportOutput = 4 << 10
	// reportLines is the number of source lines on each side of the current line.
	reportLines = 4
)

// stop is one stop of a program. It is immutable except for its refs.
type stop struct {
	protocol.DebugStop
	session driver.Session
	refs
}

// recordStop finds where the program has stopped, and publishes the stop.
func (p *program) recordStop(s driver.Session, at driver.Stop) {
	ctx, cancel := context.WithTimeout(p.ctx, defaultWait)
	defer cancel()
	found := &stop{DebugStop: protocol.DebugStop{Reason: protocol.Clip(at.Reason, 40), Thread: at.Thread}, session: s}
	frames, _ := s.Stack(ctx, at.Thread, 0, pageItems) // The program has stopped, even if the debugger cannot say where.
	depth := 0
	if at.Reason == driver.AtPause || at.Reason == driver.AtException {
		// These stops are usually deep in a runtime, so the innermost frame of the project's own code is shown.
		depth = max(0, slices.IndexFunc(frames, func(f driver.Frame) bool { return strings.HasPrefix(f.Path, driver.Workspace+"/") }))
	}
	if len(frames) > 0 {
		found.Place = describeFrame(frames[depth].DebugFrame, depth)
	}
	p.d.update(func() {
		p.d.lastStop++
		p.stop, p.view.State, found.Number = found, protocol.ProgramStopped, p.d.lastStop
	})
}

func describeFrame(f protocol.DebugFrame, depth int) protocol.DebugFrame {
	return protocol.DebugFrame{
		Frame: depth, Function: protocol.Clip(f.Function, maxName), Path: protocol.Clip(displayPath(f.Path), 500), Line: f.Line,
	}
}

// stopped returns the stop of a program, and the thread that a query means.
func (c *call) stopped(q protocol.ThreadQuery) (p *program, at *stop, thread int, err error) {
	if p, err = c.selectProgram(q.ID, isStopped); err != nil {
		return nil, nil, 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.stop == nil {
		return nil, nil, 0, p.errNotStopped()
	}
	return p, p.stop, cmp.Or(q.Thread, p.stop.Thread), nil
}

// report describes a program and its stop. It leaves out any part that the debugger fails to supply.
func (c *call) report(p *program) protocol.DebugReport {
	c.mu.Lock()
	report, at, since := protocol.DebugReport{Program: p.describe()}, p.stop, p.outputMark
	c.mu.Unlock()
	if at != nil {
		c.describeStop(p, at, &report)
	}
	report.Program.OutputEnd = p.output.End()
	report.Output, _, _ = c.mask.output(&p.output, max(since, report.Program.OutputEnd-reportOutput), 2*reportOutput)
	return report
}

// describeStop gives up if the debugger returns no stack, because each further request could take until its timeout.
func (c *call) describeStop(p *program, at *stop, report *protocol.DebugReport) {
	stack, err := c.frames(at, at.Thread, 0, reportFrames+at.Place.Frame)
	if err != nil {
		return
	}
	report.Stack = &stack
	if frame, err := c.frameAt(at, at.Thread, nil); err == nil {
		if locals, err := c.locals(at, frame, 0, reportLocals); err == nil {
			report.Locals = &locals
		}
		report.Source = c.source(p.sandbox, frame.DebugFrame)
	}
	if exception, err := c.exceptionAt(at); err == nil {
		report.Exception = &exception
	}
}

func (c *call) source(s driver.Sandbox, at protocol.DebugFrame) (around []protocol.SourceLine) {
	text, _ := s.Read(c.ctx, at.Path)
	line := 0
	for text := range strings.Lines(text) {
		line++
		if line > at.Line+reportLines {
			break
		}
		if line >= at.Line-reportLines {
			around = append(around, protocol.SourceLine{Line: line, Text: c.mask.clip(strings.TrimRight(text, "\r\n"), 300)})
		}
	}
	return around
}

func (c *call) frames(at *stop, thread, from, count int) (out protocol.DebugStack, err error) {
	frames, err := at.session.Stack(c.ctx, thread, from, count+1)
	depth := from - 1
	out.Frames, out.NextOffset = paginate(from, frames, count, func(f driver.Frame) protocol.DebugFrame {
		depth++
		return describeFrame(f.DebugFrame, depth)
	})
	return out, err
}

// frameAt returns a thread's frame. A nil depth means the stop's own frame, or the innermost frame of any other thread.
func (c *call) frameAt(at *stop, thread int, depth *int) (driver.Frame, error) {
	index := 0
	if depth != nil {
		index = *depth
	} else if thread == at.Thread {
		index = at.Place.Frame
	}
	frames, err := at.session.Stack(c.ctx, thread, index, 1)
	if err != nil {
		return driver.Frame{}, err
	}
	if len(frames) == 0 {
		return driver.Frame{}, protocol.Errorf(protocol.CodeNotFound, "thread %d has no frame %d: see get_call_stack", thread, index)
	}
	return frames[0], nil
}

func (c *call) stack(in protocol.StackQuery) (protocol.DebugStack, error) {
	_, at, thread, err := c.stopped(in.ThreadQuery)
	if err != nil {
		return protocol.DebugStack{}, err
	}
	return c.frames(at, thread, in.Offset, pageItems)
}

func (c *call) threads(in protocol.DebugListing) (protocol.DebugTasks, error) {
	return c.listThreads(in, false)
}

func (c *call) listTasks(in protocol.DebugListing) (protocol.DebugTasks, error) {
	return c.listThreads(in, true)
}

const taskFrames = 16

func (c *call) listThreads(in protocol.DebugListing, withStacks bool) (out protocol.DebugTasks, err error) {
	_, at, _, err := c.stopped(protocol.ThreadQuery{DebugTarget: in.DebugTarget})
	var all []protocol.DebugTask
	if err == nil && withStacks {
		all, err = at.session.Tasks(c.ctx, at.Thread)
	}
	if err == nil && len(all) == 0 {
		all, err = at.session.Threads(c.ctx)
	}
	out.Total = len(all)
	out.Tasks, out.NextOffset = paginate(in.Offset, driver.Skip(all, in.Offset), pageItems, func(t protocol.DebugTask) protocol.DebugTask {
		t.Name, t.Stack = c.mask.clip(t.Name, maxName), t.Stack[:min(len(t.Stack), taskFrames)]
		for depth, f := range t.Stack {
			t.Stack[depth] = describeFrame(f, depth)
		}
		if withStacks && t.Thread != 0 && err == nil {
			stack, _ := c.frames(at, t.Thread, 0, taskFrames) // A thread with no stack is still listed.
			t.Stack, err = stack.Frames, c.ctx.Err()
		}
		return t
	})
	return out, err
}

func (c *call) exceptionAt(at *stop) (protocol.DebugException, error) {
	if at.Reason != driver.AtException {
		return protocol.DebugException{}, conflict("the program did not stop for an exception: see set_exception_breakpoints")
	}
	e, err := at.session.Exception(c.ctx, at.Thread)
	return protocol.DebugException{
		Type: c.mask.clip(e.Type, maxName), Message: c.mask.clip(e.Message, 2000), Trace: c.mask.clip(e.Trace, 4000),
	}, err
}

func (c *call) exception(in protocol.DebugTarget) (protocol.DebugException, error) {
	_, at, _, err := c.stopped(protocol.ThreadQuery{DebugTarget: in})
	if err != nil {
		return protocol.DebugException{}, err
	}
	return c.exceptionAt(at)
}

func (c *call) output(in protocol.OutputQuery) (protocol.DebugOutput, error) {
	p, err := c.selectProgram(in.ID, (*program).live)
	if err != nil {
		return protocol.DebugOutput{}, err
	}
	text, start, end := c.mask.output(&p.output, in.Cursor, pageBytes)
	return protocol.DebugOutput{Text: text, Cursor: end, More: end < p.output.End(), Lost: max(0, start-in.Cursor)}, nil
}
