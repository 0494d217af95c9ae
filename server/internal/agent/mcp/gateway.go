package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

var resultTool = &sdk.Tool{
	Name: "tool_result",
	Description: `Get the result of a call whose outcome was "awaiting", waiting a while for the user's answer, ` +
		`or get the next page of a long result. It runs nothing.`,
	Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)},
	InputSchema: json.RawMessage(`{"type":"object","required":["id"],"properties":{"id":{"type":"string"},` +
		`"offset":{"type":"integer","minimum":0,"description":"the next_offset of the last result"}}}`),
}

// gatewayMiddleware adds the packs' tools, which may be installed or removed while a caller is connected.
// These tools use credentials, so a read-only token gets none of them. The gateway writes their receipts.
func (c call) gatewayMiddleware(next sdk.MethodHandler) sdk.MethodHandler {
	if c.Gateway == nil || c.caller.Tier != protocol.TierFull {
		return next
	}
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		toolCall, isCall := request.(*sdk.CallToolRequest)
		if isCall && toolCall.Params != nil && c.isGatewayTool(toolCall.Params.Name) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(c.ctx, cancel)()
			result, err := c.withContext(ctx).callGateway(toolCall.Params)
			if err != nil {
				result = &sdk.CallToolResult{}
				result.SetError(c.safeError(ctx, err))
			}
			return result, nil
		}
		result, err := next(ctx, method, request)
		if list, isList := result.(*sdk.ListToolsResult); isList && err == nil {
			list.Tools = append(list.Tools, c.packTools()...)
		}
		return result, err
	}
}

func (c call) builtIn(name string) bool {
	return slices.ContainsFunc(c.tools, func(t tool) bool { return t.name == name })
}

func (c call) isGatewayTool(name string) bool {
	return name == link.GatewayCall || name == resultTool.Name || !c.builtIn(name) && c.Gateway.HasPackFor(name)
}

func (c call) packTools() (tools []*sdk.Tool) {
	for _, t := range c.Gateway.List().Tools {
		if !c.builtIn(t.Name) && t.Name != resultTool.Name {
			tools = append(tools, &sdk.Tool{
				Name: t.Name, InputSchema: t.Input,
				Description: t.Description + " It runs outside the sandbox, with a credential, if the policy or the user allows it.",
				Annotations: &sdk.ToolAnnotations{
					ReadOnlyHint: t.Class == protocol.ClassReadOnly, OpenWorldHint: new(true),
					DestructiveHint: new(t.Class == protocol.ClassMutating || t.Class == protocol.ClassDestructive),
				},
			})
		}
	}
	if len(tools) > 0 {
		tools = append(tools, resultTool)
	}
	return tools
}

func (c call) callGateway(params *sdk.CallToolParamsRaw) (*sdk.CallToolResult, error) {
	release, err := c.acquireSlot()
	if err != nil {
		return nil, err
	}
	defer release()
	var request protocol.ToolCall
	var earlier struct {
		ID     string `json:"id" validate:"required,max=64"`
		Offset int    `json:"offset" validate:"min=0"`
	}
	switch arguments := []byte(cmp.Or(string(params.Arguments), "{}")); params.Name {
	case link.GatewayCall:
		if string(arguments) == "{}" {
			return structured(c.Gateway.List(), false)
		}
		err = schema.Body(arguments, &request)
	case resultTool.Name:
		err = schema.Body(arguments, &earlier)
		request.ID = earlier.ID
	default:
		request.Tool = params.Name
		if json.Unmarshal(arguments, &request.Input) != nil {
			// This word is not NAME=VALUE, so the gateway refuses the call as invalid and writes its receipt.
			request.Words = []string{"arguments that are not an object"}
		}
	}
	if err != nil {
		return nil, err
	}
	c.session.Touch()
	result, err := c.Gateway.Call(c.ctx, c.caller, request)
	if err != nil {
		return nil, err
	}
	if params.Name == link.GatewayCall {
		return &sdk.CallToolResult{Content: []sdk.Content{}, StructuredContent: result}, nil
	}
	failed := result.Outcome != protocol.OutcomeOK && result.Outcome != protocol.OutcomeAwaiting
	return structured(pageOf(result, earlier.Offset), failed)
}

func structured(v any, failed bool) (*sdk.CallToolResult, error) {
	text, err := json.Marshal(v)
	return &sdk.CallToolResult{
		Content: []sdk.Content{&sdk.TextContent{Text: string(text)}}, StructuredContent: json.RawMessage(text), IsError: failed,
	}, err
}

// resultPage is one page of a tool's result, as an agent receives it.
type resultPage struct {
	protocol.ToolResult
	Untrusted  map[string]string `json:"untrusted,omitempty"`
	NextOffset int               `json:"next_offset,omitempty"`
}

// pageOf returns the page at an offset, which counts through standard output and then through standard error.
func pageOf(result protocol.ToolResult, offset int) resultPage {
	all, split := result.Stdout+result.Stderr, len(result.Stdout)
	from := min(offset, len(all))
	to := min(from+pageBytes, len(all))
	for to < len(all) && !utf8.RuneStart(all[to]) {
		to++
	}
	page := resultPage{ToolResult: result}
	page.Stdout, page.Stderr, page.ReceiptMicros, page.Command = "", "", 0, protocol.Clip(result.Command, 2000)
	if result.ExitCode != nil {
		page.Untrusted = map[string]string{"stdout": all[min(from, split):min(to, split)], "stderr": all[max(from, split):max(to, split)]}
	}
	if to < len(all) {
		page.NextOffset = to
	}
	return page
}
