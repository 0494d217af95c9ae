// Package guestclient is the server's side of a request to a guest. Nothing that comes back is
// believed before it has passed its schema.
package guestclient

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

var (
	// ErrSilent means that the guest did not answer in time, or that its link broke.
	ErrSilent = protocol.Errorf(protocol.CodeUnavailable, "the sandbox did not answer: try again, or restart the session")
	// ErrBroken means that it broke the protocol.
	ErrBroken = protocol.Errorf(protocol.CodeUnavailable, "the sandbox sent something that it should not have: restart the session")
)

// Exchange is one request and its reply. As a reader of the reply's data it gives io.EOF
// only after link.Done, so a reply that was cut short is never taken for a whole one.
type Exchange struct {
	Stream *link.Stream
	// Timeout is the longest wait for one frame.
	Timeout time.Duration
	// OnBroken, if set, hears of each ErrBroken.
	OnBroken func()
	unread   []byte
	err      error
}

// Open sends a request. The exchange closes when ctx ends.
func Open(ctx context.Context, l *link.Link, request protocol.Message, timeout time.Duration) (*Exchange, error) {
	stream, err := l.Open(request)
	if err != nil {
		return nil, ErrSilent
	}
	release := context.AfterFunc(ctx, func() { _ = stream.Close() })
	context.AfterFunc(stream.Context(), func() { release() })
	return &Exchange{Stream: stream, Timeout: timeout}, nil
}

// For sends a request, and waits at most timeout for its result.
func For(ctx context.Context, l *link.Link, request protocol.Message, timeout time.Duration, result any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	x, err := Open(ctx, l, request, timeout)
	if err != nil {
		return err
	}
	defer x.Close()
	return x.Result(result)
}

// Close ends the exchange.
func (x *Exchange) Close() error { return x.Stream.Close() }

func (x *Exchange) broken() error {
	if x.OnBroken != nil {
		x.OnBroken()
	}
	return ErrBroken
}

// Next returns the next frame: a checked message, or else data that is valid until the next call.
func (x *Exchange) Next() (protocol.Message, link.Frame, error) {
	_ = x.Stream.SetDeadline(time.Now().Add(x.Timeout))
	frame, err := x.Stream.Next()
	if err != nil {
		return nil, frame, ErrSilent
	} else if len(frame.Data) > 0 {
		return nil, frame, nil
	}
	message, err := schema.Guest(link.FromGuest, frame.Control)
	refusal, refused := message.(*protocol.Error)
	// Only the server says who is logged in: the page signs out on that code.
	if err != nil || refused && refusal.Code == protocol.CodeUnauthenticated {
		return nil, frame, x.broken()
	} else if refused {
		return nil, frame, refusal
	}
	return message, frame, nil
}

// Await reads the next frame, which must be a message of type M.
func Await[M protocol.Message](x *Exchange) (M, error) {
	message, _, err := x.Next()
	wanted, ok := message.(M)
	if err == nil && !ok {
		err = x.broken()
	}
	return wanted, err
}

func (x *Exchange) Read(p []byte) (int, error) {
	for len(x.unread) == 0 && x.err == nil {
		message, frame, err := x.Next()
		if _, done := message.(*link.Done); done {
			err = io.EOF
		} else if message != nil {
			err = x.broken()
		}
		x.unread, x.err = frame.Data, err
	}
	if len(x.unread) == 0 {
		return 0, x.err
	}
	n := copy(p, x.unread)
	x.unread = x.unread[n:]
	return n, nil
}

// Result reads what link.Stream.Reply sent into the struct that v points to. With a nil
// v, no result is expected.
func (x *Exchange) Result(v any) error {
	data, err := io.ReadAll(io.LimitReader(x, link.MaxResult+1))
	switch {
	case err != nil:
		return err
	case v == nil && len(data) == 0:
		return nil
	case v == nil || len(data) > link.MaxResult || json.Unmarshal(data, v) != nil || schema.Check(v) != nil:
		return x.broken()
	}
	return nil
}

// Write sends data. Once the guest has ended the stream it is dropped, and the reply says why.
func (x *Exchange) Write(p []byte) (int, error) {
	return len(p), x.send(func() error { return x.Stream.SendData(protocol.StreamData, p) })
}

// Send is Write, for a message.
func (x *Exchange) Send(m protocol.Message) error {
	return x.send(func() error { return x.Stream.Send(m) })
}

func (x *Exchange) send(frame func() error) error {
	_ = x.Stream.SetDeadline(time.Now().Add(x.Timeout))
	if x.Stream.Context().Err() == nil && frame() != nil && x.Stream.Context().Err() == nil {
		return ErrSilent
	}
	return nil
}
