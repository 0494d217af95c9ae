package api

import (
	"context"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

// guestTimeout is how long a guest has to answer a request that is no work.
const guestTimeout = 10 * time.Second

// open sends a request to the guest of the call's session. The exchange closes when ctx ends.
func (s *Server) open(ctx context.Context, c *call, capability string, request protocol.Message, timeout time.Duration) (*guestclient.Exchange, error) {
	l, err := c.session.Link(ctx, capability)
	if err != nil {
		return nil, err
	}
	x, err := guestclient.Open(ctx, l, request, timeout)
	if err == nil {
		x.OnBroken = func() { _ = s.misbehaved(c) }
	}
	return x, err
}

// misbehaved keeps a receipt of a guest that broke the protocol.
func (s *Server) misbehaved(c *call) *protocol.Error {
	s.Receipts.Fold(c.receipt("link", audit.Deny, "the guest broke the protocol"))
	return guestclient.ErrBroken
}

// ask sends a request to the guest and waits at most timeout for its result.
func (s *Server) ask(c *call, capability string, request protocol.Message, timeout time.Duration, result any) error {
	ctx, cancel := context.WithTimeout(c.r.Context(), timeout)
	defer cancel()
	x, err := s.open(ctx, c, capability, request, timeout)
	if err != nil {
		return err
	}
	defer x.Close()
	return x.Result(result)
}

// firstReply sends a request to the guest and returns the first message back.
func firstReply[M protocol.Message](ctx context.Context, s *Server, c *call, capability string, request protocol.Message) (reply M, err error) {
	x, err := s.open(ctx, c, capability, request, guestTimeout)
	if err != nil {
		return reply, err
	}
	defer x.Close()
	return guestclient.Await[M](x)
}
