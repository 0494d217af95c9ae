package mcp

import (
	"context"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-dev/carrel/server/internal/agent/debug"
	"github.com/carrel-dev/carrel/server/protocol"
)

// debugTools leave the checking of their arguments to the debugger, which writes the receipt of each outcome.
func debugTools() (tools []tool) {
	words := map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[protocol.StepKind]():      {Type: "string", Enum: []any{protocol.StepOver, protocol.StepInto, protocol.StepOut}},
		reflect.TypeFor[protocol.ExceptionMode](): {Type: "string", Enum: []any{protocol.ExceptionsNone, protocol.ExceptionsUncaught, protocol.ExceptionsAll}},
	}
	for _, t := range debug.Tools {
		input, err := jsonschema.ForType(t.Input, &jsonschema.ForOptions{TypeSchemas: words})
		if err != nil {
			panic(err)
		}
		describeDebugArguments(input, t.Input)
		tools = append(tools, tool{
			name: t.Name, description: t.Description, effect: map[debug.Effect]effect{debug.Looks: looks, debug.Steers: adds}[t.Effect],
			add: func(server *sdk.Server, listed *sdk.Tool, by call) {
				listed.InputSchema, listed.Annotations.OpenWorldHint = input, new(t.Effect == debug.Runs)
				server.AddTool(listed, by.callDebugger)
			},
		})
	}
	return tools
}

func (c call) callDebugger(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
	arguments := request.Params.Arguments
	if string(arguments) == "null" {
		arguments = nil
	}
	out, err := c.Debugger.Call(ctx, c.by, request.Params.Name, arguments)
	if err != nil {
		var refused sdk.CallToolResult
		refused.SetError(c.explain(ctx, err))
		return &refused, nil
	}
	report, _ := out.(protocol.DebugReport)
	return structured(map[string]any{"untrusted": out}, report.Program.State == protocol.ProgramFailed)
}
