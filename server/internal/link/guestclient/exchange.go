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

// Exchange is one request and all that follows it. As a reader of the reply's data it returns io.EOF
// only after link.Done, so a reply that was cut short is never mistaken for a complete one.
type Exchange struct {
	stream *link.Stream
	// timeout is the longest wait for one frame, or 0 for no limit.
	timeout     time.Duration
	onViolation func()
	// unbind stops the opener's context from closing the stream.
	unbind func() bool

	// These belong to the goroutine that reads.
	unread  []byte
	readErr error
}

// Close ends the exchange.
func (x *Exchange) Close() error { return x.stream.Close() }

// Context ends once either side has closed the exchange, or the link has ended.
func (x *Exchange) Context() context.Context { return x.stream.Context() }

// Pipe turns the rest of the exchange into a connection with no deadline.
func (x *Exchange) Pipe() *link.Pipe {
	_ = x.stream.SetDeadline(time.Time{})
	return link.NewPipe(x.stream)
}

// Violation reports that the guest broke the protocol, and returns ErrProtocol.
func (x *Exchange) Violation() *protocol.Error {
	if x.onViolation != nil {
		x.onViolation()
	}
	return ErrProtocol
}

func (x *Exchange) renewDeadline() {
	if x.timeout > 0 {
		_ = x.stream.SetDeadline(time.Now().Add(x.timeout))
	}
}

// Next returns the next frame: a validated message, or else data that is valid until the next call.
// A protocol.Error from the guest is returned as the error.
func (x *Exchange) Next() (protocol.Message, link.Frame, error) {
	x.renewDeadline()
	frame, err := x.stream.Next()
	if err != nil {
		return nil, frame, ErrNoAnswer
	}
	if len(frame.Data) > 0 {
		return nil, frame, nil
	}
	message, err := schema.Guest(link.FromGuest, frame.Control)
	refusal, refused := message.(*protocol.Error)
	// The page signs out on CodeUnauthenticated, so only the server may send that code.
	if err != nil || refused && refusal.Code == protocol.CodeUnauthenticated {
		return nil, frame, x.Violation()
	}
	if refused {
		return nil, frame, refusal
	}
	return message, frame, nil
}

// Await reads the next frame, which must be a message of type M.
func Await[M protocol.Message](x *Exchange) (M, error) {
	message, _, err := x.Next()
	wanted, ok := message.(M)
	if err == nil && !ok {
		err = x.Violation()
	}
	return wanted, err
}

func (x *Exchange) Read(p []byte) (int, error) {
	for len(x.unread) == 0 && x.readErr == nil {
		message, frame, err := x.Next()
		if _, done := message.(*link.Done); done {
			err = io.EOF
		} else if message != nil {
			err = x.Violation()
		}
		x.unread, x.readErr = frame.Data, err
	}
	if len(x.unread) == 0 {
		return 0, x.readErr
	}
	n := copy(p, x.unread)
	x.unread = x.unread[n:]
	return n, nil
}

// Result reads and validates what the guest sent with link.Stream.Reply. After an error it returns the zero R.
func Result[R any](x *Exchange) (R, error) {
	var result, zero R
	data, err := io.ReadAll(io.LimitReader(x, link.MaxResult+1))
	if err != nil {
		return zero, err
	}
	if _, none := any(result).(link.NoResult); none {
		if len(data) > 0 {
			return zero, x.Violation()
		}
		return zero, nil
	}
	if len(data) > link.MaxResult || json.Unmarshal(data, &result) != nil || schema.Check(&result) != nil {
		return zero, x.Violation()
	}
	return result, nil
}

// Write sends data. Once the guest has ended the stream the data is dropped, and the reply says why.
func (x *Exchange) Write(p []byte) (int, error) {
	return len(p), x.send(func() error { return x.stream.SendData(protocol.StreamData, p) })
}

// Send is Write for a message.
func (x *Exchange) Send(m protocol.Message) error {
	return x.send(func() error { return x.stream.Send(m) })
}

func (x *Exchange) send(sendFrame func() error) error {
	if x.Context().Err() != nil {
		return nil
	}
	x.renewDeadline()
	if sendFrame() != nil && x.Context().Err() == nil {
		return ErrNoAnswer
	}
	return nil
}
