// Package driver is what every debugger looks like to package debug, and what they all need of
// a sandbox. All that a debugger says comes from the sandbox, and is bounded here.
package driver

import (
	"context"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Language starts sessions. Their programs wait, where they can, until Session.Go.
// The context of a start lasts as long as the session.
type Language interface {
	Launch(ctx context.Context, h Host, l Launch) (Session, error)
	Attach(ctx context.Context, h Host, p link.Process) (Session, error)
}

// Launch has absolute paths. Dir may be empty.
type Launch struct {
	Program, Test, Dir string
	Args, Env, Runtime []string
}

// Host is a session's surroundings.
type Host struct {
	Sandbox
	Events
}

// Events hears of one program. No method waits.
type Events interface {
	// Started hands over the command that is the program, or that has it as its child.
	Started(command *Process)
	SetPID(pid int)
	Output(text string)
	Stopped(Stop)
	// BreakpointChanged tells of a breakpoint that has taken hold since it was set.
	BreakpointChanged(id int, p BreakpointStatus)
	// Ended says that the program has, with its exit code if that is known.
	Ended(code *int)
	// Lost says that the debugger has gone.
	Lost(cause error)
	// Child offers a process that waits for a debugger.
	Child(pid int, language string, join Connector)
}

// Connector makes a session of a child. Its context is as a start's.
type Connector func(context.Context, Host) (Session, error)

// Stop is why a program stopped.
type Stop struct {
	Reason string
	Thread int
}

// The usual reasons.
const (
	AtBreakpoint = "breakpoint"
	AtStep       = "step"
	AtPause      = "pause"
	AtException  = "exception"
)

// Settings are all that a session is told beside its orders. Paths are absolute.
type Settings struct {
	Breakpoints []protocol.Breakpoint
	Exceptions  protocol.ExceptionMode
	AutoAttach  bool
}

// BreakpointStatus is what became of a breakpoint.
type BreakpointStatus struct {
	Verified bool
	Problem  string
}

// Session is one program under a debugger. Its methods may be called at once.
type Session interface {
	// Configure is called before Go, and after each change, one call at a time.
	Configure(ctx context.Context, s Settings) (map[int]BreakpointStatus, error)
	Run(ctx context.Context) error
	// Resume continues if step is empty.
	Resume(ctx context.Context, thread int, step protocol.StepKind) error
	Pause(ctx context.Context) error
	Threads(ctx context.Context) ([]protocol.DebugTask, error)
	// Tasks lists what is not a thread, such as asyncio's, with their stacks.
	Tasks(ctx context.Context, stopped int) ([]protocol.DebugTask, error)
	// Stack may return more than count, and returns fewer only at the end.
	Stack(ctx context.Context, thread, from, count int) ([]Frame, error)
	Exception(ctx context.Context, thread int) (protocol.DebugException, error)
	// Close lets go of the program, or ends it, and returns once the debugger has gone.
	// A command that was handed to Events.Runs is not the session's to end.
	Close(ctx context.Context, kill bool)
}

// Frame is valid until its program moves, as are all its values. Its Path is absolute.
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
	// Children is nil if there are none. It counts as Session.Stack does.
	Children func(ctx context.Context, from, count int) ([]Value, error)
	// FullText is set if the debugger has cut Text short.
	FullText func(context.Context) (string, error)
}

// MaxText bounds the whole text of a value.
const MaxText = 4 << 20

// Skip returns what is left of a list after its first few.
func Skip[T any](list []T, from int) []T { return list[min(from, len(list)):] }

// TrySend sends v if that takes no waiting.
func TrySend[T any](to chan<- T, v T) bool {
	select {
	case to <- v:
		return true
	default:
		return false
	}
}
