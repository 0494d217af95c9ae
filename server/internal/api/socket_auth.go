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

// deny closes the socket with one of the documented close reasons. The detailed cause goes only into the receipt.
func (c *connection) deny(closeReason, cause string) {
	if c.ctx.Err() == nil {
		if cause != causeAuthTimeout {
			_ = c.server.limits.anonymous.Take(c.call.rateLimitKey(), c.server.Now())
		}
		receipt := c.call.receipt("connect", audit.Deny, cause)
		if closeReason == protocol.CloseInvalidToken && receipt.User == "" {
			receipt.Detail["credential"] = audit.Invalid
		}
		c.server.Receipts.Coalesce(receipt)
	}
	c.end(websocket.ClosePolicyViolation, closeReason)
}

// denyToken closes the socket because the Authority returned err for its token.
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
	defer c.server.pendingSockets.add(c.ws)()
	timeout := time.AfterFunc(protocol.AuthTimeout, func() { c.deny(protocol.CloseAuthRequired, causeAuthTimeout) })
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
		// A sandbox that fails to start is not a reason to refuse the token. The session's notice tells the client
		// about the failure.
		refusal, _ := errors.AsType[*protocol.Error](found.Start(c.ctx, 0))
		limited := refusal != nil && (refusal.Code == protocol.CodeSessionLimit || refusal.Code == protocol.CodeRateLimited)
		if limited || refusal != nil && found.View().Removed {
			c.denySession(refusal)
			return claims, false
		}
	}
	return claims, true
}

// denySession tells a client with a valid token why it gets no session, and closes the socket.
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
	// causeAuthTimeout does not count against the rate limit. maxPendingSockets bounds such sockets.
	causeAuthTimeout = "no token in time"
)

// renew replaces the connection's token with a newer token for the same session.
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
	c.bindToken(claims)
}

// bindToken makes the connection close when the token expires or is revoked, and sends AuthOK.
func (c *connection) bindToken(claims auth.Claims) {
	unwatch, err := c.server.Auth.OnRevoke(c.ctx, claims, func() { c.denyToken(auth.ErrInvalid) })
	if err != nil {
		c.denyToken(err)
		return
	}
	left := claims.ExpiresAt.Sub(c.server.Now())
	expiry := time.AfterFunc(left, func() { c.denyToken(auth.ErrExpired) })
	c.unbindToken()
	c.unbindToken = func() {
		unwatch()
		expiry.Stop()
	}
	c.expires.Store(claims.ExpiresAt.Unix())

	c.stateMu.Lock()
	defer c.stateMu.Unlock()
	c.lastSent.Session = c.session.View().Session
	c.send(protocol.AuthOK{
		UserID: claims.UserID, SessionID: claims.SessionID, ExpiresInMS: left.Milliseconds(), Session: c.lastSent.Session,
	})
}

// expired closes the socket if its token has expired. The timer in bindToken is not enough, because timers stand
// still while the host sleeps.
func (c *connection) expired() bool {
	if c.server.Now().Unix() < c.expires.Load() {
		return false
	}
	c.denyToken(auth.ErrExpired)
	return true
}
