package api

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

var errCredentialEnded = protocol.Errorf(protocol.CodeUnauthenticated, "the credential expired or was revoked during the transfer")

// transfer is an upload or a download. It lasts as long as its bytes keep moving and its credential stays valid.
type transfer struct {
	*guestclient.Exchange
	server  *Server
	call    *call
	ctx     context.Context
	client  *http.ResponseController
	expires time.Time
	end     func()
}

func (s *Server) startTransfer(c *call, request link.Request[link.Streamed]) (*transfer, error) {
	t := &transfer{server: s, call: c, client: http.NewResponseController(c.w)}
	var claims auth.Claims
	if c.claims != nil {
		claims, t.expires = *c.claims, c.claims.ExpiresAt.Time
	} else if c.credential != nil {
		claims, t.expires = auth.Claims{UserID: c.user, Via: c.credential.ID}, c.credential.ExpiresAt
	}
	ctx, cancel := context.WithCancelCause(c.r.Context())
	// The client's connection may be used only until the handler returns.
	var once sync.Once
	unwatch, err := s.Auth.OnRevoke(ctx, claims, func() {
		once.Do(func() {
			cancel(errCredentialEnded)
			_ = t.client.SetReadDeadline(time.Now())
			_ = t.client.SetWriteDeadline(time.Now())
		})
	})
	if err != nil {
		cancel(nil)
		if errors.Is(err, auth.ErrInvalid) {
			err = errCredentialEnded
		}
		return nil, err
	}
	t.ctx, t.end = ctx, func() {
		unwatch()
		once.Do(func() { cancel(nil) })
	}
	if t.Exchange, err = s.guest(c).Open(ctx, request, diskTimeout); err != nil {
		t.end()
		return nil, err
	}
	return t, nil
}

// extendDeadline gives the client time for one more read or write. It fails if the credential or the transfer has
// ended.
func (t *transfer) extendDeadline(setDeadline func(time.Time) error) error {
	_ = setDeadline(time.Now().Add(bodyTimeout))
	if !t.expires.IsZero() && !t.server.Now().Before(t.expires) {
		return errCredentialEnded
	}
	return context.Cause(t.ctx)
}
