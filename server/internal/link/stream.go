package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Stream is one request and all that follows from it. Both ends must close it.
type Stream struct {
	transport  *transport
	raw        *yamux.Stream
	ctx        context.Context
	maxControl int // of messages that this end sends
	closed     chan struct{}
	closeOnce  sync.Once

	reader frameReader // owned by the caller of Next

	sendMu  sync.Mutex
	sendBuf []byte
	sendErr error // sticky, since half a frame may have gone out
}

func newStream(t *transport, raw *yamux.Stream) *Stream {
	in, out := maxFromGuest, maxToGuest
	if t.side == guestSide {
		in, out = out, in
	}
	return &Stream{
		transport: t, raw: raw, ctx: t.life(raw.StreamID()), maxControl: out,
		closed: make(chan struct{}), reader: frameReader{r: raw, maxControl: in},
	}
}

// Context ends once either end has closed the stream, or the link has ended.
// Next still returns what the peer sent before it closed.
func (s *Stream) Context() context.Context { return s.ctx }

// Send sends a control message. It is safe for concurrent use.
func (s *Stream) Send(m protocol.Message) error {
	body, err := protocol.Encode(m)
	if err != nil {
		return err
	}
	if len(body) > s.maxControl {
		return tooLarge("control message", len(body), s.maxControl)
	}
	return s.send(kindControl, body)
}

// SendData sends p, in several frames if it is over protocol.MaxPayload. It is
// safe for concurrent use, and does not keep p.
func (s *Stream) SendData(stream protocol.Stream, p []byte) error {
	if stream > protocol.StreamStderr {
		return fmt.Errorf("there is no data stream %d", stream)
	}
	for part := range slices.Chunk(p, protocol.MaxPayload) {
		if err := s.send(byte(stream), part); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) send(kind byte, body []byte) error {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	if s.sendErr != nil {
		return s.sendErr
	}
	frame := appendFrame(s.sendBuf[:0], kind, body)
	if len(body) <= protocol.MaxPayload {
		s.sendBuf = frame
	}
	_, s.sendErr = untilClosed(s, func() (int, error) { return s.raw.Write(frame) })
	return s.sendErr
}

// Next returns the next frame, which is valid until the next call, or io.EOF
// after the last. One goroutine at a time may call it.
func (s *Stream) Next() (Frame, error) { return untilClosed(s, s.reader.next) }

// untilClosed stops waiting for op when the stream is closed. Both reads and
// writes in yamux can wait on a peer that takes nothing, and cannot be
// interrupted; an abandoned op ends with the link at the latest.
func untilClosed[T any](s *Stream, op func() (T, error)) (T, error) {
	var none T
	select {
	case <-s.closed:
		return none, net.ErrClosed
	default:
	}
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = op()
		done <- err
	}()
	select {
	case err := <-done:
		if errors.Is(err, yamux.ErrTimeout) {
			err = os.ErrDeadlineExceeded
		}
		return value, err
	case <-s.closed:
		return none, net.ErrClosed
	}
}

// SetDeadline makes Next and the sends fail with os.ErrDeadlineExceeded rather
// than wait past t. Next may be called again afterwards; a send may not.
func (s *Stream) SetDeadline(t time.Time) error { return s.raw.SetDeadline(t) }

// Close ends the stream, after what was sent. It never waits, and makes Next
// and the sends return net.ErrClosed at once.
func (s *Stream) Close() error {
	s.closeOnce.Do(func() {
		close(s.closed)
		s.transport.forget(s.raw.StreamID())
		go func() {
			_ = s.raw.Close()
			// Keep the window open, so that the peer is not stuck in a send.
			_, _ = io.Copy(io.Discard, s.raw)
		}()
	})
	return nil
}
