package protocol

import "time"

// AskDebug is the kind of request for a use of the debugger that runs code. A rule's subject is one of
// DebugActions, or DebugOutside. A request's subject is the action, a colon, and what is to be run.
const AskDebug = "debug"

// DebugOutside is the subject of the rule that lets agents outside the sandbox debug.
const DebugOutside = "grant"

// DebugActions are the debugger's actions that can need approval.
var DebugActions = []string{"launch", "attach", "evaluate", "breakpoint"}

// The limits of one session's debugger.
const (
	MaxDebugPrograms = 8
	MaxBreakpoints   = 200
	// MaxDebugGrant is the longest grant.
	MaxDebugGrant = 8 * time.Hour
)

// NewDebugGrant is the body of POST /api/sessions/{id}/debug-grant.
type NewDebugGrant struct {
	Seconds int `json:"seconds" validate:"min=1,max=28800"`
}

// DebugGrant lets a session's MCP tokens debug, and its sidecar run.
type DebugGrant struct {
	ExpiresAt time.Time `json:"expiresAt"`
}

// WatchDebug asks for the session's DebugState, at once and after each change.
type WatchDebug struct{}

// DebugState is the debugger's state, which the agent and the user share.
type DebugState struct {
	// Programs are oldest first. The last few that have ended stay listed.
	Programs    []DebugProgram `json:"programs"`
	Breakpoints []Breakpoint   `json:"breakpoints"`
	Exceptions  ExceptionMode  `json:"exceptions"`
	AutoAttach  bool           `json:"auto_attach"`
	// Languages are the languages that can be debugged in this session.
	Languages []DebugLanguage `json:"languages"`
	// GrantEnds is absent if there is no grant.
	GrantEnds *time.Time `json:"grant_ends,omitempty"`
	// Sidecar says that the break-glass sidecar is running.
	Sidecar bool `json:"sidecar,omitempty"`
}

// DebugLanguage is a language that has a debugger, and its file extensions, such as ".go".
type DebugLanguage struct {
	Name       string   `json:"name"`
	Extensions []string `json:"extensions"`
}

// ProgramState is where a debugged program is in its life.
type ProgramState string

// The states of a program. In the last three, no debugger is attached.
const (
	ProgramStarting ProgramState = "starting"
	ProgramRunning  ProgramState = "running"
	ProgramStopped  ProgramState = "stopped"
	ProgramExited   ProgramState = "exited"
	// ProgramDetached keeps running, with no debugger.
	ProgramDetached ProgramState = "detached"
	// ProgramFailed could not be started or attached to.
	ProgramFailed ProgramState = "failed"
)

// Debugger is who acts on a program.
type Debugger string

// The parties that can use the debugger.
const (
	ByUser Debugger = "user"
	// ByAgent is an agent in the sandbox, and ByOutsider an agent outside it, with an MCP token.
	ByAgent    Debugger = "agent"
	ByOutsider Debugger = "outside"
)

// DebugProgram is one process under a debugger.
type DebugProgram struct {
	ID       int          `json:"id"`
	Name     string       `json:"name"`
	Language string       `json:"language"`
	State    ProgramState `json:"state"`
	By       Debugger     `json:"by"`
	PID      int          `json:"pid,omitempty"`
	// Attached says that the program was already running when the debugger attached.
	Attached bool `json:"attached,omitempty"`
	// Parent is the id of the debugged program that started this program.
	Parent   int  `json:"parent,omitempty"`
	ExitCode *int `json:"exit_code,omitempty"`
	// Problem says why the program failed, or why the debugger detached by itself.
	Problem string `json:"problem,omitempty"`
	// Stop is set while it is stopped.
	Stop *DebugStop `json:"stop,omitempty"`
	// OutputEnd is the cursor at the end of its output.
	OutputEnd int `json:"output_end"`
	// Evaluations counts the expressions that were run in it. Each may have changed a variable.
	Evaluations int `json:"evaluations,omitempty"`
}

// DebugStop is why and where a program stopped.
type DebugStop struct {
	// Number counts the session's stops.
	Number int `json:"number"`
	// Reason is breakpoint, step, pause or exception, or an adapter's own word.
	Reason string `json:"reason"`
	Thread int    `json:"thread"`
	// Place is the innermost frame. At a pause or an exception it is the innermost frame in the project's own code.
	Place DebugFrame `json:"place"`
}

// DebugFrame is one call on a stack.
type DebugFrame struct {
	// Frame is its depth: 0 is the innermost.
	Frame    int    `json:"frame"`
	Function string `json:"function"`
	// Path is relative for a file of the project, and may be absent.
	Path string `json:"path,omitempty"`
	Line int    `json:"line,omitempty"`
}

// ExceptionMode says which exceptions and panics stop a program.
type ExceptionMode string

// The modes.
const (
	ExceptionsNone     ExceptionMode = "none"
	ExceptionsUncaught ExceptionMode = "uncaught"
	ExceptionsAll      ExceptionMode = "all"
)

// Breakpoint belongs to the session, and applies to all its programs.
type Breakpoint struct {
	ID        int      `json:"id"`
	Path      string   `json:"path,omitempty"`
	Line      int      `json:"line,omitempty"`
	Function  string   `json:"function,omitempty"`
	Condition string   `json:"condition,omitempty"`
	Log       string   `json:"log,omitempty"`
	By        Debugger `json:"by"`
	// Verified says that a program has accepted the breakpoint. Problem is a debugger's reason for refusing it.
	Verified bool   `json:"verified"`
	Problem  string `json:"problem,omitempty"`
}

func (WatchDebug) Type() string { return "debug:watch" }
func (DebugState) Type() string { return "debug:state" }
