package link

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Stream is one request and all that follows from it. Both ends must close it.
type Stream struct {
	flow       flow
	ctx        context.Context
	maxControl int // of messages that this end sends
	closeOnce  sync.Once

	reader frameReader // owned by the caller of Next

	sendMu  sync.Mutex
	sendErr error // sticky, since half a frame may have gone out
}

func (l *Link) newStream(id uint32) *Stream {
	in, out := maxFromGuest, maxToGuest
	if l.side == guestSide {
		in, out = out, in
	}
	s := &Stream{maxControl: out, flow: flow{
		link: l, id: id, sendWindow: muxWindow,
		closed: make(chan struct{}), readable: make(chan struct{}, 1), writable: make(chan struct{}, 1),
	}}
	s.ctx, s.flow.onEnd = context.WithCancel(l.ctx)
	s.reader = frameReader{r: &s.flow, maxControl: in}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.streams[id] = s
	return s
}

// Context ends once either end has closed the stream, or the link has ended.
// Next still returns what the peer sent before it closed.
func (s *Stream) Context() context.Context { return s.ctx }

// Keepalives signals each of the server's keepalives to one receiver in the guest. Periodic work
// that runs then needs no wake-up of its own.
func (s *Stream) Keepalives() <-chan struct{} { return s.flow.link.keepalives }

// Send sends a control message. It is safe for concurrent use.
func (s *Stream) Send(m protocol.Message) error {
	body, err := protocol.Encode(m)
	if err != nil {
		return err
	}
	if len(body) > s.maxControl {
		return tooLarge("control message", len(body), s.maxControl)
	}
	return s.send(kindControl, body, false)
}

// SendData sends p, in several frames if it is over protocol.MaxPayload. It is
// safe for concurrent use, and does not keep p.
func (s *Stream) SendData(stream protocol.Stream, p []byte) error {
	if stream > protocol.StreamStderr {
		return fmt.Errorf("there is no data stream %d", stream)
	}
	left := len(p)
	for part := range slices.Chunk(p, protocol.MaxPayload) {
		left -= len(part)
		if err := s.send(byte(stream), part, left > 0); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) send(kind byte, body []byte, more bool) error {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	if s.sendErr != nil {
		return s.sendErr
	}
	head := frameHead(kind, len(body))
	s.sendErr = s.flow.write(head[:], body, more)
	return s.sendErr
}

// Next returns the next frame, which is valid until the next call, or io.EOF
// after the last. One goroutine at a time may call it.
func (s *Stream) Next() (Frame, error) { return s.reader.next() }

// SetDeadline makes Next and the sends fail with os.ErrDeadlineExceeded rather
// than wait past t. Next may be called again afterwards; a send may not.
func (s *Stream) SetDeadline(t time.Time) error { return s.flow.setDeadlines(&t, &t) }

// Close ends the stream, after what was sent. It never waits, and makes Next
// and the sends return net.ErrClosed at once.
func (s *Stream) Close() error {
	s.closeOnce.Do(func() {
		s.flow.close()
		s.flow.onEnd()
	})
	return nil
}
