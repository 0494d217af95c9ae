package protocol

// The debugger's calls. Each is an MCP tool, and also POST /api/sessions/{id}/debug/{tool}.
//
//	debug_launch               DebugLaunch       DebugReport
//	debug_attach               DebugAttach       DebugReport
//	debug_restart              DebugWait         DebugReport
//	debug_stop                 DebugTarget       DebugReport
//	debug_continue             DebugWait         DebugReport
//	debug_step                 DebugStep         DebugReport
//	debug_pause                DebugWait         DebugReport
//	debug_wait                 DebugWait         DebugReport
//	debug_status               nothing           DebugState
//	list_processes             DebugPage         DebugProcesses
//	set_auto_attach            AutoAttach        DebugState
//	set_breakpoint             NewBreakpoint     Breakpoint
//	remove_breakpoint          BreakpointRemoval DebugState
//	set_exception_breakpoints  ExceptionChoice   DebugState
//	get_threads, list_tasks    DebugListing      DebugTasks
//	get_call_stack             StackQuery        DebugStack
//	get_scopes                 FrameQuery        DebugVariables
//	get_variables              VariablesQuery    DebugVariables
//	get_exception              DebugTarget       DebugException
//	get_output                 OutputQuery       DebugOutput
//	evaluate                   Evaluation        DebugVariable

// DebugTarget picks a program.
type DebugTarget struct {
	ID int `json:"id,omitempty" validate:"min=0"`
}

// DebugWaitLimit bounds the wait for a stop.
type DebugWaitLimit struct {
	TimeoutSeconds *int `json:"timeout_seconds,omitempty" validate:"omitnil,min=0,max=300"`
}

// DebugPage picks a page of a list.
type DebugPage struct {
	Offset int `json:"offset,omitempty" validate:"min=0,max=2000000000"`
}

// DebugWait names a program, and waits for it.
type DebugWait struct {
	DebugTarget
	DebugWaitLimit
}

// DebugLaunch starts a program.
type DebugLaunch struct {
	Program  string            `json:"program" validate:"required,max=4096,printable"`
	Test     string            `json:"test,omitempty" validate:"max=1024,printable"`
	Language string            `json:"language,omitempty" validate:"max=32"`
	Args     []string          `json:"args,omitempty" validate:"max=256,dive,max=16384"`
	Dir      string            `json:"dir,omitempty" validate:"max=4096,printable"`
	Env      map[string]string `json:"env,omitempty" validate:"max=256,dive,max=16384"`
	Runtime  []string          `json:"runtime,omitempty" validate:"max=64,dive,required,max=4096"`
	DebugWaitLimit
}

// DebugAttach joins a process.
type DebugAttach struct {
	PID      int    `json:"pid" validate:"min=1,max=4194304"`
	Language string `json:"language,omitempty" validate:"max=32"`
}

// StepKind is how far a step goes.
type StepKind string

// The kinds of step.
const (
	StepOver StepKind = "over"
	StepInto StepKind = "into"
	StepOut  StepKind = "out"
)

// DebugStep moves the thread that stopped.
type DebugStep struct {
	Step StepKind `json:"step,omitempty" validate:"omitempty,oneof=over into out"`
	DebugWait
}

// DebugReport describes a program after a call that waited for it. Source, Stack, Locals and Exception are set
// only if it is stopped.
type DebugReport struct {
	Program DebugProgram `json:"program"`
	// Source is the lines around the stop, if its file is the project's.
	Source    []SourceLine    `json:"source,omitempty"`
	Stack     *DebugStack     `json:"stack,omitempty"`
	Locals    *DebugVariables `json:"locals,omitempty"`
	Exception *DebugException `json:"exception,omitempty"`
	// Output is the end of what the program wrote since it was last started or resumed.
	Output string `json:"output,omitempty"`
}

// SourceLine is one line of a file.
type SourceLine struct {
	Line int    `json:"line"`
	Text string `json:"text"`
}

// DebugProcess is a process of the sandbox.
type DebugProcess struct {
	PID     int    `json:"pid" validate:"min=1"`
	Parent  int    `json:"parent"`
	Command string `json:"command" validate:"max=1000"`
	// Language is absent if no built-in debugger fits.
	Language string `json:"language,omitempty" validate:"omitempty,oneof=go python node"`
	// Sealed says that the process is not dumpable (see PR_SET_DUMPABLE).
	Sealed bool `json:"sealed,omitempty"`
	// Program is the DebugProgram's id, if the process is being debugged.
	Program int `json:"program,omitempty"`
}

// DebugProcesses is a page of processes, lowest pid first.
type DebugProcesses struct {
	Processes  []DebugProcess `json:"processes"`
	NextOffset int            `json:"next_offset,omitempty"`
}

// AutoAttach says whether the children of debugged programs are debugged too.
type AutoAttach struct {
	Enabled bool `json:"enabled"`
}

// NewBreakpoint sets a breakpoint, replacing any at the same location. It has either Function, or Path with Line
// or Text.
type NewBreakpoint struct {
	Path      string `json:"path,omitempty" validate:"max=4096,printable"`
	Line      int    `json:"line,omitempty" validate:"min=0,max=10000000"`
	Text      string `json:"text,omitempty" validate:"max=1000"`
	Function  string `json:"function,omitempty" validate:"max=500,printable"`
	Condition string `json:"condition,omitempty" validate:"max=4096"`
	Log       string `json:"log,omitempty" validate:"max=4096"`
	// Replaces is the id of a breakpoint to remove in the same call, as when a breakpoint's line moves.
	Replaces int `json:"replaces,omitempty" validate:"min=0"`
}

// BreakpointRemoval names one breakpoint, or all.
type BreakpointRemoval struct {
	Breakpoint int  `json:"breakpoint,omitempty" validate:"min=0"`
	All        bool `json:"all,omitempty"`
}

// ExceptionChoice sets the session's mode.
type ExceptionChoice struct {
	Mode ExceptionMode `json:"mode" validate:"oneof=none uncaught all"`
}

// DebugListing asks for a page of a program's threads or tasks.
type DebugListing struct {
	DebugTarget
	DebugPage
}

// DebugTask is a thread, a goroutine or an asyncio task.
type DebugTask struct {
	// Thread is absent for an asyncio task.
	Thread int          `json:"thread,omitempty"`
	Name   string       `json:"name"`
	Stack  []DebugFrame `json:"stack,omitempty"`
}

// DebugTasks is a page of threads or tasks.
type DebugTasks struct {
	Tasks      []DebugTask `json:"tasks"`
	Total      int         `json:"total"`
	NextOffset int         `json:"next_offset,omitempty"`
}

// ThreadQuery picks a thread of a program that is stopped.
type ThreadQuery struct {
	DebugTarget
	Thread int `json:"thread,omitempty" validate:"min=0"`
}

// StackQuery asks for a page of a thread's stack.
type StackQuery struct {
	ThreadQuery
	DebugPage
}

// DebugStack is a page of frames, innermost first.
type DebugStack struct {
	Frames     []DebugFrame `json:"frames"`
	NextOffset int          `json:"next_offset,omitempty"`
}

// FrameQuery picks a frame.
type FrameQuery struct {
	ThreadQuery
	Frame *int `json:"frame,omitempty" validate:"omitnil,min=0,max=100000"`
}

// VariablesQuery asks for the members of the value that Ref names or, with no Ref, for a frame's locals.
type VariablesQuery struct {
	Ref int `json:"ref,omitempty" validate:"min=0"`
	FrameQuery
	DebugPage
}

// DebugVariable is a value, or a scope. A long Value is cut, and then has a Ref.
type DebugVariable struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	Type  string `json:"type,omitempty"`
	// Ref fetches the value's members or its whole text. It is valid until the program resumes.
	Ref int `json:"ref,omitempty"`
}

// DebugVariables is a page of a value's parts, or of its Text if it has none.
type DebugVariables struct {
	Variables  []DebugVariable `json:"variables"`
	Text       string          `json:"text,omitempty"`
	NextOffset int             `json:"next_offset,omitempty"`
}

// DebugException is what a program stopped for.
type DebugException struct {
	Type    string `json:"type"`
	Message string `json:"message"`
	Trace   string `json:"trace,omitempty"`
}

// OutputQuery asks for a program's output.
type OutputQuery struct {
	DebugTarget
	Cursor int `json:"cursor,omitempty" validate:"min=0"`
}

// DebugOutput is a page of standard output, standard error and log breakpoints, as they came.
type DebugOutput struct {
	Text   string `json:"text"`
	Cursor int    `json:"cursor"`
	More   bool   `json:"more"`
	// Lost counts the bytes before Text that are no longer kept.
	Lost int `json:"lost,omitempty"`
}

// Evaluation runs an expression in a frame.
type Evaluation struct {
	Expression string `json:"expression" validate:"required,max=16384"`
	FrameQuery
}
