package mcp

import (
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/session"
)

// MaxRequest bounds the body of a request over HTTP.
const MaxRequest = 4 << 20

// ServeHTTP answers one Streamable HTTP request from a caller that has been authenticated. It keeps no MCP session,
// so each request needs its own token. The calls end when the request's context does.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request, in *session.Session, by identity.Caller) {
	c := call{s, by, in, r.Context()}
	sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return c.server() }, &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true, MaxRequestBodyBytes: MaxRequest,
		DisableLocalhostProtection: true, // Carrel's listener checks the Host header, and also knows the operator's hosts.
	}).ServeHTTP(w, r)
}
