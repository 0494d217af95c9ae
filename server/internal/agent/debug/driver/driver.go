// Package driver defines the interface between package debug and the debugger for each language, and gives those
// debuggers access to a sandbox. Everything that a debugger sends comes from the sandbox, so its size is bounded here.
package driver

import (
	"context"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Language starts debugging sessions. Where possible, the program waits until Session.Run is called.
// The context that is passed to Launch or Attach lasts as long as the session.
type Language interface {
	Launch(ctx context.Context, h Host, l Launch) (Session, error)
	Attach(ctx context.Context, h Host, p link.Process) (Session, error)
}

// Launch describes a program to start. Its paths are absolute, and Dir may be empty.
type Launch struct {
	Program, Test, Dir string
	Args, Env, Runtime []string
}

// Host is what a session needs from package debug: its sandbox, and a receiver for its events.
type Host struct {
	Sandbox
	Events
}

// Events receives the events of one program. No method blocks.
type Events interface {
	// Started hands over the command that runs the program, directly or as its child.
	Started(command *Process)
	SetPID(pid int)
	Output(text string)
	Stopped(Stop)
	// BreakpointChanged reports a change in a breakpoint's status since it was set.
	BreakpointChanged(id int, p BreakpointStatus)
	// Ended reports that the program has ended, with its exit code if that is known.
	Ended(code *int)
	// Lost reports that the debugger has ended or is out of reach.
	Lost(cause error)
	// Child reports a child process that is waiting for a debugger.
	Child(pid int, language string, join Connector)
}

// Connector starts a session on a process. Its context lasts as long as the session.
type Connector func(context.Context, Host) (Session, error)

// Stop is why a program stopped.
type Stop struct {
	Reason string
	Thread int
}

// These are the common reasons for a stop.
const (
	AtBreakpoint = "breakpoint"
	AtStep       = "step"
	AtPause      = "pause"
	AtException  = "exception"
)

// Settings are the options that apply to every program. Paths are absolute.
type Settings struct {
	Breakpoints []protocol.Breakpoint
	Exceptions  protocol.ExceptionMode
	AutoAttach  bool
}

// BreakpointStatus says whether a debugger could set a breakpoint.
type BreakpointStatus struct {
	Verified bool
	Problem  string
}

// Session is one program under a debugger. It is safe for concurrent use.
type Session interface {
	// Configure is called before Run and after each change of the settings, one call at a time.
	Configure(ctx context.Context, s Settings) (map[int]BreakpointStatus, error)
	Run(ctx context.Context) error
	// Resume continues if step is empty.
	Resume(ctx context.Context, thread int, step protocol.StepKind) error
	Pause(ctx context.Context) error
	Threads(ctx context.Context) ([]protocol.DebugTask, error)
	// Tasks lists the tasks that are not threads, such as asyncio's, with their stacks.
	Tasks(ctx context.Context, stopped int) ([]protocol.DebugTask, error)
	// Stack may return more than count frames. It returns fewer only at the end of the stack.
	Stack(ctx context.Context, thread, from, count int) ([]Frame, error)
	Exception(ctx context.Context, thread int) (protocol.DebugException, error)
	// Close detaches from the program or kills it, and returns once the debugger has ended.
	// It does not end a command that was handed to Events.Started.
	Close(ctx context.Context, kill bool)
}

// Frame is a stack frame. It and its values are valid until the program resumes. Its Path is absolute.
type Frame struct {
	protocol.DebugFrame
	// Scopes are innermost first.
	Scopes   func(context.Context) ([]Scope, error)
	Evaluate func(ctx context.Context, expression string) (Value, error)
}

// Scope is some of a frame's variables.
type Scope struct {
	Value
	Local bool
}

// Value is a variable or a result.
type Value struct {
	Name, Text, Type string
	// Children is nil for a value that has none. It treats from and count as Session.Stack does.
	Children func(ctx context.Context, from, count int) ([]Value, error)
	// FullText is set if the debugger has truncated Text.
	FullText func(context.Context) (string, error)
}

// MaxText bounds the full text of a value.
const MaxText = 4 << 20

// Skip returns the list without its first from items.
func Skip[T any](list []T, from int) []T { return list[min(from, len(list)):] }

// TrySend sends v unless that would block, and reports whether it did.
func TrySend[T any](to chan<- T, v T) bool {
	select {
	case to <- v:
		return true
	default:
		return false
	}
}
