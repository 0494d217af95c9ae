package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Debug calls one of the debugger's tools. Package protocol lists their arguments and results.
func (c *Client) Debug(ctx context.Context, session, tool string, arguments, result any) error {
	raw, err := call[json.RawMessage](ctx, c, http.MethodPost, sessionPath(session)+"/debug/"+url.PathEscape(tool), arguments)
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(raw, result)
}

// GrantDebugging lets a session's MCP tokens debug, for whole seconds.
func (c *Client) GrantDebugging(ctx context.Context, session string, length time.Duration) (protocol.DebugGrant, error) {
	grant := protocol.NewDebugGrant{Seconds: int(length / time.Second)}
	return call[protocol.DebugGrant](ctx, c, http.MethodPost, sessionPath(session)+"/debug-grant", grant)
}

// RevokeDebugging ends the grant, if there is one.
func (c *Client) RevokeDebugging(ctx context.Context, session string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, sessionPath(session)+"/debug-grant", nil)
	return err
}
