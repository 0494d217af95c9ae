package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/mcp"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// MCPPath is the only path that the MCP listener serves.
const MCPPath = "/mcp"

// MCP describes the listener for agents that run outside the sandbox.
type MCP struct {
	// URL is empty if the listener is off.
	URL   string
	Hosts []string
}

var tierKinds = map[protocol.Tier]auth.Kind{protocol.TierRead: auth.MCPRead, protocol.TierFull: auth.MCP}

func (s *Server) newMCPToken(c *call) (any, error) {
	body, err := bodyOf[protocol.NewMCPToken](c)
	if err != nil {
		return nil, err
	}
	if s.MCP.URL == "" {
		return nil, protocol.Errorf(protocol.CodeConflict,
			"MCP over HTTP is off: the operator turns it on with mcp.listen, such as CARREL_MCP_LISTEN=7681")
	}
	credential := store.Credential{Name: cmp.Or(body.Name, c.session.View().Session.Name), Session: c.session.ID}
	lifetime := time.Duration(cmp.Or(body.Minutes, 24*60)) * time.Minute
	token, secret, err := s.issue(c, "token.create", "the user asked", tierKinds[body.Tier], credential, lifetime)
	return created{protocol.MCPToken{ID: token.ID, Token: secret, Tier: body.Tier, URL: s.MCP.URL, ExpiresAt: token.ExpiresAt}}, err
}

// MCPHandler serves the MCP listener, which accepts no credential but an MCP token.
func (s *Server) MCPHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{w: w, r: r}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
		code := protocol.Code("ok")
		if err := s.serveMCP(c); err != nil {
			code = s.fail(c, err)
		}
		s.Count(MCPPath, string(code))
	})
}

func (s *Server) serveMCP(c *call) error {
	caller, err := s.authenticateAgent(c)
	if err != nil {
		return cmp.Or(s.limits.anonymous.Take(c.rateLimitKey(), s.Now()), err)
	}
	if err := s.limits.requests.Take(c.user+"\x00mcp"+c.session.ID, s.Now()); err != nil {
		return err
	}
	if c.r.URL.Path != MCPPath {
		return protocol.Errorf(protocol.CodeNotFound, "this listener serves only %s", MCPPath)
	}
	body, err := readBody(c, mcp.MaxRequest)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), c.credential.ExpiresAt.Sub(s.Now()))
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	if ctx, err = s.Auth.WhileValid(ctx, c.user, caller.Token); err != nil {
		return errBadMCPToken
	}
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Time{})
	r := c.r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.Agents.ServeHTTP(lateReplyWriter{c.w, c}, r, c.session, caller)
	return nil
}

// lateReplyWriter starts the write deadline only when the reply is written. A tool may wait an hour for the user's
// approval, and a caller who lost the reply would run the tool again.
type lateReplyWriter struct {
	http.ResponseWriter
	call *call
}

func (l lateReplyWriter) Write(p []byte) (int, error) {
	l.call.setWriteDeadline()
	return l.ResponseWriter.Write(p)
}

func (l lateReplyWriter) WriteHeader(status int) {
	l.call.setWriteDeadline()
	l.ResponseWriter.WriteHeader(status)
}

func (l lateReplyWriter) Unwrap() http.ResponseWriter { return l.ResponseWriter }

var errBadMCPToken = protocol.Errorf(protocol.CodeUnauthenticated,
	`this needs an MCP token that is still valid, sent as "Authorization: Bearer TOKEN": create one with "carrel token mcp"`)

func (s *Server) authenticateAgent(c *call) (identity.Caller, error) {
	host := strings.ToLower((&url.URL{Host: c.r.Host}).Hostname())
	// A name under .localhost may be a preview's.
	if !slices.Contains(s.MCP.Hosts, host) && (!config.IsLoopback(host) || strings.HasSuffix(host, ".localhost")) {
		return identity.Caller{}, s.refuse(c, "mcp", "a Host that is not listed",
			protocol.Errorf(protocol.CodeForbidden, "the host %.64q is not in mcp.hosts", host))
	}
	origins := c.r.Header.Values("Origin")
	if len(origins) > 1 || len(origins) == 1 && origins[0] != "http://"+c.r.Host && origins[0] != "https://"+c.r.Host {
		return identity.Caller{}, s.refuse(c, "mcp", "a foreign Origin",
			protocol.Errorf(protocol.CodeForbidden, "web pages may not call the MCP listener"))
	}
	scheme, secret, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	token, err := s.Auth.CheckMCP(c.r.Context(), strings.TrimSpace(secret))
	if err != nil && !errors.Is(err, auth.ErrInvalid) {
		return identity.Caller{}, err
	}
	found := s.Sessions.Find(token.Session)
	if err != nil || !strings.EqualFold(scheme, "Bearer") || found == nil || found.ID != token.Session || found.Project.User != token.User {
		receipt := c.receipt("mcp", audit.Deny, "no valid token")
		if secret != "" {
			receipt.Detail["credential"] = audit.Invalid
		}
		s.Receipts.Coalesce(receipt)
		return identity.Caller{}, errBadMCPToken
	}
	c.principal, c.session = principal{user: token.User, credential: &token}, found
	caller := found.Caller(identity.FromMCP)
	caller.Tier, caller.Token = protocol.TierRead, token.ID
	if token.Kind == string(auth.MCP) {
		caller.Tier = protocol.TierFull
	}
	return caller, nil
}
