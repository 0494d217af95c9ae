package client

import (
	"context"
	"net/http"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Tools lists what the gateway can run for a session.
func (c *Client) Tools(ctx context.Context, session string) (protocol.Tools, error) {
	return call[protocol.Tools](ctx, c, http.MethodGet, sessionPath(session)+"/tools", nil)
}

// CallTool runs a tool, or gets the result of an earlier call. A denial is a result, not an error.
func (c *Client) CallTool(ctx context.Context, session string, req protocol.ToolCall) (protocol.ToolResult, error) {
	return call[protocol.ToolResult](ctx, c, http.MethodPost, sessionPath(session)+"/tools", req)
}
