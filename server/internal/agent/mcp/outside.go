package mcp

import (
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/session"
)

// MaxRequest bounds the body of a request over HTTP.
const MaxRequest = 4 << 20

// ServeHTTP answers one request of Streamable HTTP, from a caller that has been checked.
// It keeps no session, so each request stands on its own token. Its calls end with its context.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request, in *session.Session, by identity.Caller) {
	c := call{s, by, in, r.Context()}
	sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return c.server() }, &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true, MaxRequestBodyBytes: MaxRequest,
		DisableLocalhostProtection: true, // The listener checks Host, against the operator's list too.
	}).ServeHTTP(w, r)
}
