package api

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// audience is who may use a route. The zero value admits nobody.
type audience int

const (
	// anyone needs no credential.
	anyone audience = iota + 1
	// ownAuth is the WebSocket, which authenticates after the upgrade.
	ownAuth
	// anyCredential is a user's credential or a session token.
	anyCredential
	// sessionHolder is the owner of session {id}, or a token for it.
	sessionHolder
	// sessionOwner is the owner of session {id}, by a user's credential.
	sessionOwner
	// user is a login cookie, an API token or the operator's socket.
	user
)

// route is a pattern, who may use it, and its handler. The handler returns the reply's body, or nil for no body,
// or written{} if it wrote the reply itself.
type route struct {
	pattern  string
	audience audience
	handle   func(*call) (any, error)
}

// written is the result of a handler that wrote its own reply.
type written struct{}

// created marks a result as 201 Created.
type created struct{ body any }

// bodyTimeout bounds the reading of a request's body and the writing of a reply.
const bodyTimeout = 30 * time.Second

// call is one HTTP request, with the principal and the session that admit found for it.
type call struct {
	w http.ResponseWriter
	r *http.Request
	principal
	// session is set for the sessionHolder and sessionOwner audiences.
	session *session.Session
}

func (s *Server) adapt(route route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{w: w, r: r}
		var result any
		err := s.admit(c, route.audience)
		if err == nil {
			result, err = route.handle(c)
		}
		if err != nil {
			s.Count(route.pattern, string(s.fail(c, err)))
			return
		}
		s.Count(route.pattern, "ok")
		switch result := result.(type) {
		case written:
		case nil:
			w.WriteHeader(http.StatusNoContent)
		case created:
			c.reply(http.StatusCreated, result.body)
		default:
			c.reply(http.StatusOK, result)
		}
	})
}

// bodyOf returns the request's JSON body, checked against T's schema.
func bodyOf[T any](c *call) (body T, err error) {
	limit := int64(protocol.MaxControlMessage)
	if c.user == "" {
		limit = protocol.MaxAuthMessage
	}
	data, err := readBody(c, limit)
	if err == nil {
		err = schema.Body(data, &body)
	}
	return body, err
}

func readBody(c *call, limit int64) ([]byte, error) {
	data, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, protocol.Errorf(protocol.CodeTooLarge, "the body is over the limit of %d bytes", limit)
	} else if err != nil {
		return nil, protocol.Errorf(protocol.CodeInvalid, "the body did not arrive whole")
	}
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
	return data, nil
}

func (c *call) reply(status int, body any) {
	c.w.Header().Set("Content-Type", "application/json")
	c.setWriteDeadline()
	c.w.WriteHeader(status)
	_ = json.NewEncoder(c.w).Encode(body)
}

func (c *call) setWriteDeadline() {
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(bodyTimeout))
}

func (c *call) onOperatorSocket() bool { return c.r.Context().Value(operatorKey{}) != nil }

// address is the caller's IP address, or "operator".
func (c *call) address() string {
	if c.onOperatorSocket() {
		return "operator"
	}
	host, _, _ := net.SplitHostPort(c.r.RemoteAddr)
	return host
}

// rateLimitKey identifies an anonymous caller for rate limits. It uses the /64 of an IPv6 address, because one
// host has that whole range.
func (c *call) rateLimitKey() string {
	if addr, err := netip.ParseAddr(c.address()); err == nil && addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().String()
	}
	return c.address()
}

// caller describes the call to a service. The route's audience must have set the session.
func (c *call) caller() identity.Caller {
	caller := c.session.Caller(identity.FromAPI)
	caller.Address = c.address()
	return caller
}

func (c *call) receipt(action, verdict, reason string) protocol.Receipt {
	receipt := protocol.Receipt{
		User: c.user, Action: action, Verdict: verdict, Reason: reason, Detail: map[string]string{"from": c.address()},
	}
	if c.r.Pattern != "" {
		receipt.Detail["route"] = c.r.Pattern
	}
	if c.session != nil {
		receipt.Session = c.session.ID
	}
	return receipt
}

var statusOf = map[protocol.Code]int{
	protocol.CodeInvalid:         http.StatusBadRequest,
	protocol.CodeUnauthenticated: http.StatusUnauthorized,
	protocol.CodeForbidden:       http.StatusForbidden,
	protocol.CodeNotFound:        http.StatusNotFound,
	protocol.CodeConflict:        http.StatusConflict,
	protocol.CodeNotRunning:      http.StatusConflict,
	protocol.CodeRestartNeeded:   http.StatusConflict,
	protocol.CodeUnwritable:      http.StatusConflict,
	protocol.CodeFolderReplaced:  http.StatusConflict,
	protocol.CodeExists:          http.StatusPreconditionFailed,
	protocol.CodeChanged:         http.StatusPreconditionFailed,
	protocol.CodeOutside:         http.StatusForbidden,
	protocol.CodeDiskFull:        http.StatusInsufficientStorage,
	protocol.CodeTooLarge:        http.StatusRequestEntityTooLarge,
	protocol.CodeRateLimited:     http.StatusTooManyRequests,
	protocol.CodeSessionLimit:    http.StatusTooManyRequests,
	protocol.CodeLimit:           http.StatusTooManyRequests,
	protocol.CodeUnavailable:     http.StatusServiceUnavailable,
}

func (s *Server) fail(c *call, err error) protocol.Code {
	safe := s.safeError(c, err)
	status, known := statusOf[safe.Code]
	if !known {
		status = http.StatusInternalServerError
	}
	if safe.RetryAfterMS > 0 {
		c.w.Header().Set("Retry-After", strconv.FormatInt((safe.RetryAfterMS+999)/1000, 10))
	}
	if status == http.StatusUnauthorized {
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	c.reply(status, safe)
	return safe.Code
}

// safeError returns the part of err that the caller may see, and logs the rest. It also writes a receipt if err is
// a limit.
func (s *Server) safeError(c *call, err error) protocol.Error {
	safe, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		if c.r.Context().Err() == nil {
			s.Log.Error("a request failed", "route", c.r.Pattern, "user", c.user, "error", err)
		}
		if store.IsFull(err) {
			return protocol.Error{
				Code:    protocol.CodeDiskFull,
				Message: "the server's disk is full, and it refuses requests that it cannot record: the operator must free some space",
			}
		}
		return protocol.Error{Code: protocol.CodeInternal, Message: "the server failed; its log says why"}
	}
	if statusOf[safe.Code] == http.StatusTooManyRequests {
		_ = s.refuse(c, "limit", string(safe.Code), safe)
	}
	return *safe
}
