package debug

import (
	"reflect"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Effect is what a tool can do. The zero value is the most restricted.
type Effect int

// The effects.
const (
	// RunsCode is for a tool that runs code of the caller's choice, or ends a program.
	RunsCode Effect = iota
	// Controls is for a tool that only changes when a program runs and stops.
	Controls
	// Reads is for a tool that changes nothing. A read-only token may call only these tools.
	Reads
)

// Tool is one of the debugger's calls.
type Tool struct {
	Name, Description string
	Effect            Effect
	// Input is the type of its arguments.
	Input reflect.Type
	run   func(*call, []byte) (any, error)
}

func tool[In, Out any](name string, effect Effect, run func(*call, In) (Out, error), description string) Tool {
	return Tool{name, description, effect, reflect.TypeFor[In](), func(c *call, arguments []byte) (any, error) {
		var in In
		if err := schema.Body(arguments, &in); err != nil {
			return nil, err
		}
		return run(c, in)
	}}
}

const stopReportHelp = " The result of a stop has its location, source lines, stack and locals."

// Tools lists the debugger's tools.
var Tools = []Tool{
	tool("debug_launch", RunsCode, (*call).launch,
		"Run a Go, Python or Node.js program, or one test, under the debugger, and wait until it stops or ends. "+
			"Set breakpoints first. The program gets no standard input."+stopReportHelp),
	tool("debug_attach", RunsCode, (*call).attach,
		"Debug a process that is already running. It keeps running until a breakpoint or debug_pause."),
	tool("debug_restart", RunsCode, (*call).restart,
		"End a launched program, launch it again with its current code, and wait until it stops or ends."),
	tool("debug_stop", RunsCode, (*call).stop, "End a launched program, or detach from an attached program and leave it running."),
	tool("debug_status", Reads, (*call).status,
		"List the debugged programs and the breakpoints. The user shares them, and sees each stop in the editor."),
	tool("list_processes", Reads, (*call).processes, "List the sandbox's processes, and the language of each that can be debugged."),
	tool("set_auto_attach", RunsCode, (*call).setAutoAttach, "Set whether the child processes of debugged programs are debugged too."),

	tool("set_breakpoint", RunsCode, (*call).setBreakpoint,
		"Set a breakpoint for all programs, now and later: on a line, by its number or its text, or on a function. "+
			"It can have a condition, or log a message instead of stopping."),
	tool("remove_breakpoint", Controls, (*call).removeBreakpoint, "Remove one breakpoint, or all."),
	tool("set_exception_breakpoints", Controls, (*call).setExceptions,
		"Set which exceptions and panics stop a program. By default none do."),

	tool("debug_continue", Controls, func(c *call, in protocol.DebugWait) (protocol.DebugReport, error) { return c.resume(in, "") },
		"Let a stopped program run, and wait until it stops again or ends."+stopReportHelp),
	tool("debug_step", Controls, (*call).step, "Run to the next line, into a call or out of this one."+stopReportHelp),
	tool("debug_pause", Controls, (*call).pause, "Pause a running program wherever it is."+stopReportHelp),
	tool("debug_wait", Reads, (*call).wait, "Wait until a program stops or ends, or describe its current stop."+stopReportHelp),

	tool("get_threads", Reads, (*call).threads, "List a stopped program's threads or goroutines."),
	tool("list_tasks", Reads, (*call).listTasks,
		"List a stopped program's goroutines or asyncio tasks, or else its threads, each with its stack."),
	tool("get_call_stack", Reads, (*call).stack, "Get a thread's stack, innermost call first."),
	tool("get_scopes", Reads, (*call).scopes, "List a frame's scopes, such as its locals and globals, each with a ref for get_variables."),
	tool("get_variables", Reads, (*call).variables,
		"Get a frame's locals, or the children or full text of a ref, a page at a time. Values that look secret are masked."),
	tool("get_exception", Reads, (*call).exception,
		"Get the type, message and trace of the exception or panic that a program stopped for."),
	tool("get_output", Reads, (*call).output, "Read what a program and its log breakpoints wrote, a page at a time."),
	tool("evaluate", RunsCode, (*call).evaluate,
		"DANGEROUS: runs an expression inside the stopped program, with all its rights. "+
			"It can change the program's state, its files and whatever it is connected to. To only read values, use get_variables."),
}
