package link

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

// The parts of yamux's frame header that the transport reads: version, type,
// two bytes of flags, four of stream id and four of length.
const (
	muxHeader = 12
	muxWindow = 256 << 10

	muxData         = 0
	muxWindowUpdate = 1
	muxPing         = 2

	muxSYN = 1
	muxACK = 2
	muxFIN = 4
	muxRST = 8
)

// maxPings bounds a peer's unanswered pings. An honest one has at most one.
const maxPings = 8

type muxFrame []byte

func (f muxFrame) kind() byte            { return f[1] }
func (f muxFrame) has(flags uint16) bool { return binary.BigEndian.Uint16(f[2:])&flags != 0 }
func (f muxFrame) stream() uint32        { return binary.BigEndian.Uint32(f[4:]) }

func (f muxFrame) bodySize() int {
	if f.kind() != muxData {
		return 0
	}
	return int(binary.BigEndian.Uint32(f[8:]))
}

// transport is what yamux reads and writes. It seals frames, and makes up for
// the trust that yamux has in its peer: yamux holds a stream's lock while a
// frame trickles in, and spends memory on every ping and new stream.
type transport struct {
	conn net.Conn
	side side
	// ctx ends with the connection.
	ctx    context.Context
	cancel context.CancelFunc
	pings  atomic.Int32

	// Owned by yamux's reading goroutine.
	reader *bufio.Reader
	in     *direction
	unread []byte

	// Owned by yamux's writing goroutine.
	out  *direction
	held []byte // a header that awaits its body

	mu    sync.Mutex
	lives map[uint32]life
}

// life is a stream's context.
type life struct {
	ctx context.Context
	end context.CancelFunc
}

func newTransport(conn net.Conn, s side, keys secrets) (*transport, error) {
	in, inErr := newDirection(keys.toServer)
	out, outErr := newDirection(keys.toGuest)
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if s == guestSide {
		in, out = out, in
	}
	t := &transport{conn: conn, side: s, reader: bufio.NewReader(conn), in: in, out: out, lives: map[uint32]life{}}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t, nil
}

// Read hands on only frames that have arrived whole and passed inspection.
func (t *transport) Read(p []byte) (int, error) {
	if len(t.unread) == 0 {
		frame, err := t.in.open(t.reader)
		if err != nil {
			return 0, err
		}
		if err := t.inspect(frame); err != nil {
			return 0, err
		}
		t.unread = frame
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *transport) inspect(f muxFrame) error {
	if len(f) < muxHeader || len(f) != muxHeader+f.bodySize() {
		return errors.New("a record on the link is not one whole frame")
	}
	switch f.kind() {
	case muxPing:
		if f.has(muxSYN) && t.pings.Add(1) > maxPings {
			return errors.New("the peer floods the link with pings")
		}
	case muxData, muxWindowUpdate:
		if f.has(muxSYN) {
			if t.side == serverSide {
				return errors.New("the guest opened a stream, which only the server may")
			}
			t.life(f.stream())
		}
		if f.has(muxFIN | muxRST) {
			t.mu.Lock()
			defer t.mu.Unlock()
			if l, ok := t.lives[f.stream()]; ok {
				l.end()
			}
		}
	}
	return nil
}

// Write relies on yamux writing each header, and then its body, in one call.
func (t *transport) Write(p []byte) (int, error) {
	if len(t.held) == 0 {
		f := muxFrame(p)
		switch {
		case len(f) != muxHeader:
			return 0, errors.New("the multiplexer wrote something other than a header")
		case f.bodySize() > 0:
			t.held = append(t.held, p...)
			return len(p), nil
		case f.kind() == muxPing && f.has(muxACK):
			t.pings.Add(-1)
		}
	}
	record := t.out.seal(t.held, p)
	t.held = t.held[:0]
	if _, err := t.conn.Write(record); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (t *transport) Close() error {
	t.cancel()
	return t.conn.Close()
}

// life returns a context that ends when the peer closes the stream, even with
// frames still unread, which yamux itself does not tell.
func (t *transport) life(stream uint32) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, ok := t.lives[stream]
	if !ok {
		l.ctx, l.end = context.WithCancel(t.ctx)
		t.lives[stream] = l
	}
	return l.ctx
}

func (t *transport) forget(stream uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l, ok := t.lives[stream]; ok {
		l.end()
		delete(t.lives, stream)
	}
}
