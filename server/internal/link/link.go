package link

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
	"github.com/carrel-dev/carrel/server/protocol"
)

// keepAliveInterval is the time between keepalives, and how long the peer has to answer
// one or take a write. So a dead peer shows within about twice this time.
const keepAliveInterval = 10 * time.Second

type side int

const (
	serverSide side = iota
	guestSide
)

func (s side) other() side { return guestSide - s }

// Link is a connection whose ends have proved themselves.
type Link struct {
	// Immutable.
	hello    Hello
	side     side
	conn     net.Conn
	out      *writer
	ctx      context.Context // Ends with the link.
	cancel   context.CancelFunc
	arrivals chan *Stream
	wide     chan struct{} // Holds a token for each wide stream.

	// On the guest's side, each ping signals pingReceived, and keepAlive passes that on to keepalives.
	pingReceived, keepalives chan struct{}

	awaitsPong atomic.Bool
	opened     atomic.Uint32 // Counts streams.

	// These belong to the reading goroutine. pings counts the pings that came while the last pong was unsent.
	pong  <-chan struct{}
	pings int

	mu      sync.Mutex
	streams map[uint32]*Stream // The streams that this end has not closed.
}

func start(conn net.Conn, s side, keys secrets, hello Hello) (*Link, error) {
	in, inErr := newDirection(keys.toServer)
	out, outErr := newDirection(keys.toGuest)
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	l := &Link{hello: hello, side: s, conn: rawconn.Wrap(conn), streams: map[uint32]*Stream{}}
	l.wide = make(chan struct{}, maxWide)
	if s == guestSide {
		in, out, l.arrivals = out, in, make(chan *Stream, 256)
		l.pingReceived, l.keepalives = make(chan struct{}, 1), make(chan struct{}, 1)
	} else if socket, ok := conn.(*net.UnixConn); ok {
		_ = socket.SetWriteBuffer(wideWindow / 2) // With less, a download is only slower.
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.out = newWriter(l.conn, out, func() { _ = l.Close() })
	go l.read(bufio.NewReaderSize(l.conn, 16<<10), in)
	go l.keepAlive()
	return l, nil
}

// Hello returns what the guest said of itself.
func (l *Link) Hello() Hello { return l.hello }

// Done is closed when the link has ended, for whatever reason.
func (l *Link) Done() <-chan struct{} { return l.ctx.Done() }

// Context ends when the link has ended.
func (l *Link) Context() context.Context { return l.ctx }

// Close ends the link and every stream on it.
func (l *Link) Close() error {
	l.cancel()
	_ = l.conn.Close() // It may have been closed before.
	return nil
}

// Open starts a stream with its request. It is for the server's side.
func (l *Link) Open(request protocol.Message) (*Stream, error) {
	// The server's ids are odd. When they run out, the guest dials again.
	n := l.opened.Add(1)
	if n > math.MaxUint32/2 {
		_ = l.Close()
	}
	s := l.newStream(2*n - 1)
	s.flow.flags = muxSYN
	// A request larger than the window waits for the guest to read it.
	timer := time.AfterFunc(keepAliveInterval, func() { _ = s.Close() })
	defer timer.Stop()
	if err := s.Send(request); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("sending %s to the guest: %w", request.Type(), err)
	}
	return s, nil
}

// Accept waits for a stream, whose first frame is its request. It is for the
// guest's side.
func (l *Link) Accept() (*Stream, error) {
	select {
	case s := <-l.arrivals:
		return s, nil
	case <-l.Done():
		return nil, errEnded
	}
}

var errEnded = errors.New("the link has ended")
