// Package guestclient sends the server's requests to a guest. A guest is hostile, so every reply is
// checked against its schema before a caller sees it. The errors are *protocol.Error.
package guestclient

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

var (
	// ErrNoAnswer means that the guest did not answer in time, or that its link broke.
	ErrNoAnswer = protocol.Errorf(protocol.CodeUnavailable, "the sandbox did not answer: try again, or restart the session")
	// ErrProtocol means that the guest sent something that the protocol does not allow.
	ErrProtocol = protocol.Errorf(protocol.CodeUnavailable, "the sandbox sent something that it should not have: restart the session")
)

// Client reaches one guest.
type Client struct {
	// Connect returns the guest's current link, and may wait for one.
	Connect func(context.Context) (*link.Link, error)
	// OnViolation, if set, is called for each ErrProtocol.
	OnViolation func()
}

// On returns a client that uses only this link.
func On(l *link.Link) Client {
	return Client{Connect: func(context.Context) (*link.Link, error) { return l, nil }}
}

// Link returns the guest's link. It refuses a guest that lacks the capability.
func (c Client) Link(ctx context.Context, capability string) (*link.Link, error) {
	l, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if !l.Supports(capability) {
		return nil, protocol.Errorf(protocol.CodeRestartNeeded,
			"this sandbox is from an older Carrel and lacks %q: restart the session", capability)
	}
	return l, nil
}

// Call sends a request, and waits at most timeout for its result.
func Call[R any](ctx context.Context, c Client, request link.Request[R], timeout time.Duration) (result R, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	x, err := c.open(ctx, link.Capability(request), request, timeout)
	if err != nil {
		return result, err
	}
	defer x.Close()
	return Result[R](x)
}

// Do is Call for a request that has no result.
func (c Client) Do(ctx context.Context, request link.Request[link.NoResult], timeout time.Duration) error {
	_, err := Call(ctx, c, request, timeout)
	return err
}

// Upload is Call for a request that is followed by data, which write supplies. The timeout is for each frame.
func Upload[R any](
	ctx context.Context, c Client, request link.Request[R], timeout time.Duration, write func(*bufio.Writer) error,
) (result R, err error) {
	x, err := c.open(ctx, link.Capability(request), request, timeout)
	if err != nil {
		return result, err
	}
	defer x.Close()
	out := bufio.NewWriterSize(x, protocol.MaxPayload)
	if err := write(out); err != nil {
		return result, err
	}
	if err := cmp.Or(out.Flush(), x.Send(link.Done{})); err != nil {
		return result, err
	}
	return Result[R](x)
}

// Open starts a streamed request. The timeout is for each frame, and 0 is none. The exchange closes when ctx ends.
func (c Client) Open(ctx context.Context, request link.Request[link.Streamed], timeout time.Duration) (*Exchange, error) {
	return c.open(ctx, link.Capability(request), request, timeout)
}

// Forward is Open for a request of the public protocol.
func (c Client) Forward(ctx context.Context, request protocol.Message, timeout time.Duration) (*Exchange, error) {
	row, found := link.FindForwarded(request)
	if !found {
		return nil, fmt.Errorf("guests take no %q request", request.Type())
	}
	return c.open(ctx, row.Capability, request, timeout)
}

func (c Client) open(ctx context.Context, capability string, request protocol.Message, timeout time.Duration) (*Exchange, error) {
	l, err := c.Link(ctx, capability)
	if err != nil {
		return nil, err
	}
	stream, err := l.Open(request)
	if err != nil {
		return nil, ErrNoAnswer
	}
	x := &Exchange{stream: stream, timeout: timeout, onViolation: c.OnViolation}
	x.unbind = context.AfterFunc(ctx, func() { _ = stream.Close() })
	context.AfterFunc(stream.Context(), func() { x.unbind() })
	return x, nil
}

// Status returns the guest's present report on its terminals and counters.
func (c Client) Status(ctx context.Context, timeout time.Duration) (*link.Status, error) {
	return FirstReply[*link.Status](c.Open(ctx, link.Watch{}, timeout))
}

// Usage returns the sandbox's present use of resources, and its listening ports.
func (c Client) Usage(ctx context.Context, timeout time.Duration) (*protocol.Status, error) {
	return FirstReply[*protocol.Status](c.Forward(ctx, protocol.WatchStatus{}, timeout))
}

// FirstReply takes the results of Open or Forward. It returns the guest's first message and closes the exchange.
func FirstReply[M protocol.Message](x *Exchange, openErr error) (reply M, err error) {
	if openErr != nil {
		return reply, openErr
	}
	defer x.Close()
	return Await[M](x)
}

// ReadFile opens a file of the project. The timeout is for each frame. The content closes when ctx ends.
func (c Client) ReadFile(ctx context.Context, path string, timeout time.Duration) (protocol.FileInfo, io.ReadCloser, error) {
	x, err := c.Open(ctx, link.ReadFile{Path: path}, timeout)
	if err != nil {
		return protocol.FileInfo{}, nil, err
	}
	head, err := Await[*link.FileHead](x)
	if err != nil {
		_ = x.Close()
		return protocol.FileInfo{}, nil, err
	}
	return protocol.FileInfo(*head), x, nil
}

// Dial connects to a port on the sandbox's loopback. The context bounds only the connecting.
// If nothing listens there, the error's code is protocol.CodeNotFound.
func (c Client) Dial(ctx context.Context, port uint16) (*link.Pipe, error) {
	x, err := c.Open(ctx, link.Dial{Port: port}, 0)
	if err != nil {
		return nil, err
	}
	_, err = Await[*link.Done](x)
	if err == nil && ctx.Err() != nil {
		err = ErrNoAnswer
	}
	if err != nil {
		_ = x.Close()
		return nil, err
	}
	x.unbind()
	return x.Pipe(), nil
}
