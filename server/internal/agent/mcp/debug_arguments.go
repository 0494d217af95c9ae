package mcp

import (
	"fmt"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/carrel-dev/carrel/server/protocol"
)

// debugArgumentHelp describes the arguments of the debugger's tools to an agent, by the struct that
// declares each argument and its JSON name.
var debugArgumentHelp = map[reflect.Type]map[string]string{
	reflect.TypeFor[protocol.DebugTarget](): {"id": "the program's id; it may be left out if only one program fits"},
	reflect.TypeFor[protocol.DebugWaitLimit](): {
		"timeout_seconds": "how long to wait for the program to stop or end: 10 by default, 0 for not at all, at most 300",
	},
	reflect.TypeFor[protocol.DebugPage](): {"offset": "the next_offset of an earlier result"},
	reflect.TypeFor[protocol.DebugLaunch](): {
		"program":  "a source file, relative to /workspace. For Go it may be a package's folder or a binary",
		"test":     "run only this test of the file or package: TestSum, test_sum, Class.test_sum, or its title in node:test",
		"language": "go, python, node or a language that the operator added; by default it follows from the program's name",
		"dir":      "the working folder",
		"runtime":  "the interpreter and its options, such as [node, --import, tsx]. For Go, flags of go build",
	},
	reflect.TypeFor[protocol.DebugAttach](): {
		"pid":      "from list_processes",
		"language": "needed only if list_processes shows none",
	},
	reflect.TypeFor[protocol.DebugStep](): {"step": "over (the default), into or out"},
	reflect.TypeFor[protocol.NewBreakpoint](): {
		"path":      "a source file, relative to /workspace",
		"line":      "counted from 1",
		"text":      "a part of the line's text, instead of its number. If several lines have it, the nearest to line is taken",
		"function":  "instead of path: a function's name, such as main.total or total",
		"condition": "stop only if this expression is true. It runs in the program",
		"log":       "do not stop, but add this to the output, with each {expression} run in the program",
		"replaces":  "the id of a breakpoint to remove with the same call",
	},
	reflect.TypeFor[protocol.BreakpointRemoval](): {"breakpoint": "its id"},
	reflect.TypeFor[protocol.ExceptionChoice]():   {"mode": "none, uncaught or all"},
	reflect.TypeFor[protocol.ThreadQuery]():       {"thread": "by default the thread that stopped"},
	reflect.TypeFor[protocol.FrameQuery]():        {"frame": "its depth, where 0 is the innermost; by default the stop's place"},
	reflect.TypeFor[protocol.VariablesQuery]():    {"ref": "of a scope or a variable, from this stop; without it, the frame's locals"},
	reflect.TypeFor[protocol.OutputQuery]():       {"cursor": "from an earlier result; by default the start"},
	reflect.TypeFor[protocol.Evaluation](): {
		"expression": "in the program's language. In Go, put call before an expression that calls a function",
	},
}

// describeDebugArguments adds debugArgumentHelp to the schema of a struct, including that of the structs it embeds.
func describeDebugArguments(schema *jsonschema.Schema, arguments reflect.Type) {
	for name, help := range debugArgumentHelp[arguments] {
		property, ok := schema.Properties[name]
		if !ok {
			panic(fmt.Sprintf("%v has no argument %q", arguments, name))
		}
		property.Description = help
	}
	for field := range arguments.Fields() {
		if field.Anonymous {
			describeDebugArguments(schema, field.Type)
		}
	}
}
