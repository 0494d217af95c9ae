package api

import (
	"bytes"
	"errors"
	"time"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/protocol"
)

// deny closes the socket with one of the contract's reasons. The cause goes
// only to the receipts.
func (c *connection) deny(closeReason, cause string) {
	if c.ctx.Err() == nil {
		if cause != causeSilent {
			_ = c.server.limits.anonymous.Take(c.call.network(), c.server.Now())
		}
		receipt := c.call.receipt("connect", audit.Deny, cause)
		if closeReason == protocol.CloseInvalidToken && receipt.User == "" {
			receipt.Detail["credential"] = audit.Invalid
		}
		c.server.Receipts.Coalesce(receipt)
	}
	c.end(websocket.ClosePolicyViolation, closeReason)
}

// denyToken closes the socket over an error from the Authority.
func (c *connection) denyToken(err error) {
	switch {
	case errors.Is(err, auth.ErrExpired):
		c.deny(protocol.CloseTokenExpired, "an expired token")
	case errors.Is(err, auth.ErrInvalid):
		c.deny(protocol.CloseInvalidToken, "an invalid or revoked token")
	default:
		c.send(c.server.safeError(c.call, err))
		c.end(websocket.CloseInternalServerErr, "")
	}
}

// awaitAuth returns the first message, or closes the socket and returns nil.
func (c *connection) awaitAuth() *protocol.Auth {
	defer c.server.strangers.enter(c.ws)()
	timeout := time.AfterFunc(protocol.AuthTimeout, func() { c.deny(protocol.CloseAuthRequired, causeSilent) })
	kind, data, err := c.read(new(bytes.Buffer), protocol.MaxAuthMessage)
	if !timeout.Stop() {
		<-c.ctx.Done()
		return nil
	}
	if err != nil && !errors.Is(err, errTooLong) {
		return nil
	}
	if kind == websocket.TextMessage {
		message, err := schema.Message(data)
		if first, ok := message.(*protocol.Auth); ok && err == nil && first.Token != "" {
			return first
		}
	}
	c.deny(protocol.CloseAuthRequired, "the first message was not a token")
	return nil
}

// authenticate binds the connection to the token's session, which it creates
// or starts as needed. If it reports false, the socket is closed.
func (c *connection) authenticate(first *protocol.Auth) (auth.Claims, bool) {
	claims, err := c.server.Auth.Verify(c.ctx, first.Token)
	if err != nil {
		c.denyToken(err)
		return claims, false
	}
	c.call.user = claims.UserID
	found, project, err := c.server.resolve(claims)
	if err != nil {
		c.deny(protocol.CloseAccessDenied, err.Error())
		return claims, false
	}
	start := !first.Passive
	if found == nil {
		start = true
		if found, err = c.server.Sessions.Create(session.Request{Project: project, Alias: claims.SessionID}); err != nil {
			c.denySession(err)
			return claims, false
		}
		// Another token may have taken the alias since resolve.
		if found.Project.ID != project.ID {
			c.deny(protocol.CloseAccessDenied, errWrongSession.Error())
			return claims, false
		}
	}
	c.call.session, c.session = found, found
	if start {
		// A sandbox that fails to start is no fault of the token's. The
		// session's notice tells the client why.
		refusal, _ := errors.AsType[*protocol.Error](found.Start(c.ctx, 0))
		if refusal != nil && (refusal.Code == protocol.CodeSessionLimit || refusal.Code == protocol.CodeRateLimited || found.View().Removed) {
			c.denySession(refusal)
			return claims, false
		}
	}
	return claims, true
}

// denySession says why a genuine token gets no session, and closes the socket.
func (c *connection) denySession(err error) {
	safe := c.server.safeError(c.call, err)
	c.send(safe)
	switch safe.Code {
	case protocol.CodeInternal:
		c.end(websocket.CloseInternalServerErr, "")
	case protocol.CodeNotFound:
		c.deny(protocol.CloseAccessDenied, causeRemoved)
	default:
		// safeError has kept the receipt of a limit.
		c.end(websocket.ClosePolicyViolation, protocol.CloseAccessDenied)
	}
}

const (
	causeRemoved = "the session was removed"
	// causeSilent is bounded by maxStrangers, and not by a rate.
	causeSilent = "no token in time"
)

// renew puts a newer token for the same session in force.
func (c *connection) renew(m *protocol.Auth) {
	claims, err := c.server.Auth.Verify(c.ctx, m.Token)
	if err != nil {
		c.denyToken(err)
		return
	}
	if found, _, err := c.server.resolve(claims); err != nil || found != c.session {
		c.deny(protocol.CloseAccessDenied, "a renewal with another session's token")
		return
	}
	c.lease(claims)
}

// lease makes the connection last as long as a token does, and answers Auth.
func (c *connection) lease(claims auth.Claims) {
	unwatch, err := c.server.Auth.OnRevoke(c.ctx, claims, func() { c.denyToken(auth.ErrInvalid) })
	if err != nil {
		c.denyToken(err)
		return
	}
	left := claims.ExpiresAt.Sub(c.server.Now())
	expiry := time.AfterFunc(left, func() { c.denyToken(auth.ErrExpired) })
	c.endLease()
	c.endLease = func() {
		unwatch()
		expiry.Stop()
	}
	c.expires.Store(claims.ExpiresAt.Unix())

	c.tellMu.Lock()
	defer c.tellMu.Unlock()
	c.told.Session = c.session.View().Session
	c.send(protocol.AuthOK{UserID: claims.UserID, SessionID: claims.SessionID, ExpiresInMS: left.Milliseconds(), Session: c.told.Session})
}

// expired catches what the lease's timer misses: timers stand still while the
// host sleeps.
func (c *connection) expired() bool {
	if c.server.Now().Unix() < c.expires.Load() {
		return false
	}
	c.denyToken(auth.ErrExpired)
	return true
}
