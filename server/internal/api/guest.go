package api

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/schema"
	"github.com/carrel-dev/carrel/server/protocol"
)

// guestTimeout is how long a guest has to answer a request that is no work.
const guestTimeout = 10 * time.Second

var errGuestSilent = protocol.Errorf(protocol.CodeUnavailable, "the sandbox did not answer: try again, or restart the session")

// openStream sends a request to the guest of the call's session. The stream
// closes when ctx ends.
func openStream(ctx context.Context, c *call, capability string, request protocol.Message) (*link.Stream, error) {
	l, err := c.session.Link(ctx, capability)
	if err != nil {
		return nil, err
	}
	stream, err := l.Open(request)
	if err != nil {
		return nil, errGuestSilent
	}
	release := context.AfterFunc(ctx, func() { _ = stream.Close() })
	context.AfterFunc(stream.Context(), func() { release() })
	return stream, nil
}

// misbehaved keeps a receipt of a guest that broke the protocol.
func (s *Server) misbehaved(c *call) *protocol.Error {
	s.Receipts.Fold(c.receipt("link", gate.Deny, "the guest broke the protocol"))
	return protocol.Errorf(protocol.CodeUnavailable, "the sandbox sent something that it should not have: restart the session")
}

// guestReply reads the data of a guest's reply. It gives io.EOF only after
// link.Done, so a reply that was cut short is never taken for a whole one.
type guestReply struct {
	server *Server
	call   *call
	stream *link.Stream
	// patience is the longest wait for one frame.
	patience time.Duration
	unread   []byte
	err      error
}

func (s *Server) replyOn(c *call, stream *link.Stream, patience time.Duration) *guestReply {
	return &guestReply{server: s, call: c, stream: stream, patience: patience}
}

// next returns a checked message, or nil after putting data in r.unread.
func (r *guestReply) next() (protocol.Message, error) {
	_ = r.stream.SetDeadline(time.Now().Add(r.patience))
	frame, err := r.stream.Next()
	if err != nil {
		return nil, errGuestSilent
	}
	if len(frame.Data) > 0 {
		r.unread = frame.Data
		return nil, nil
	}
	message, err := schema.Guest(link.FromGuest, frame.Control)
	if err != nil {
		return nil, r.server.misbehaved(r.call)
	}
	if refusal, ok := message.(*protocol.Error); ok {
		// Only the server says who is logged in: the page signs out on that code.
		if refusal.Code == protocol.CodeUnauthenticated {
			return nil, r.server.misbehaved(r.call)
		}
		return nil, refusal
	}
	return message, nil
}

func (r *guestReply) Read(p []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		var message protocol.Message
		if message, r.err = r.next(); message != nil {
			r.err = io.EOF
			if _, done := message.(*link.Done); !done {
				r.err = r.server.misbehaved(r.call)
			}
		}
	}
	if len(r.unread) == 0 {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// result reads what link.Stream.Reply sent into the struct that v points to,
// and holds it to its schema. With a nil v, no result is expected.
func (r *guestReply) result(v any) error {
	data, err := io.ReadAll(io.LimitReader(r, link.MaxResult+1))
	switch {
	case err != nil:
		return err
	case v == nil && len(data) == 0:
		return nil
	case v == nil || len(data) > link.MaxResult || json.Unmarshal(data, v) != nil || schema.Check(v) != nil:
		return r.server.misbehaved(r.call)
	}
	return nil
}

// ask sends a request to the guest and waits at most timeout for its result.
func (s *Server) ask(c *call, capability string, request protocol.Message, timeout time.Duration, result any) error {
	ctx, cancel := context.WithTimeout(c.r.Context(), timeout)
	defer cancel()
	stream, err := openStream(ctx, c, capability, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	return s.replyOn(c, stream, timeout).result(result)
}

// firstReply sends a request to the guest and returns the first message back.
func firstReply[M protocol.Message](ctx context.Context, s *Server, c *call, capability string, request protocol.Message) (reply M, err error) {
	stream, err := openStream(ctx, c, capability, request)
	if err != nil {
		return reply, err
	}
	defer stream.Close()
	return await[M](s.replyOn(c, stream, guestTimeout))
}

// await reads the guest's next frame, which must be a message of type M.
func await[M protocol.Message](r *guestReply) (M, error) {
	message, err := r.next()
	wanted, ok := message.(M)
	if err == nil && !ok {
		err = r.server.misbehaved(r.call)
	}
	return wanted, err
}
