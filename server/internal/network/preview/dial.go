package preview

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// dialTimeout covers the wait for a free connection, the link and the guest.
	dialTimeout = 30 * time.Second
	// idleTimeout is under Node's 5 seconds, so that no request is sent on a
	// connection that the app is just closing.
	idleTimeout = 4 * time.Second
	// maxReplyHeader bounds the header of an app's reply.
	maxReplyHeader = 256 << 10
)

var (
	errNotListening = errors.New("nothing is listening")
	errBusy         = protocol.Errorf(protocol.CodeLimit, "the session's previews have %d connections open, which is the limit", link.MaxDials)
	errNoAnswer     = protocol.Errorf(protocol.CodeUnavailable, "the sandbox could not connect to the port")
)

// newTransport reaches one sandbox and nothing else: it has no proxy, resolver
// or socket, and never follows a redirect.
func newTransport(b *box) *http.Transport {
	return &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			c, err := b.dial(b.ctx, address)
			if err != nil {
				return nil, err
			}
			return c, nil
		},
		DisableCompression:     true,
		MaxConnsPerHost:        link.MaxDials/2 - maxLines,
		MaxIdleConns:           link.MaxDials / 4,
		MaxIdleConnsPerHost:    link.MaxDials / 4,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxReplyHeader,
		ReadBufferSize:         16 << 10,
	}
}

// dial uses only the port of the address. The connection outlasts ctx.
func (b *box) dial(ctx context.Context, address string) (*conn, error) {
	_, digits, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	select {
	case b.dials <- struct{}{}:
	case <-ctx.Done():
		return nil, errBusy
	}
	stream, err := b.connect(ctx, uint16(port))
	if err != nil {
		<-b.dials
		return nil, err
	}
	pipe := link.NewPipe(stream)
	return &conn{Conn: pipe, quiet: pipe.Quiet, release: sync.OnceFunc(func() { <-b.dials })}, nil
}

func (b *box) connect(ctx context.Context, port uint16) (*link.Stream, error) {
	l, err := b.session.Link(ctx, link.CapDial)
	if err != nil {
		return nil, err
	}
	stream, err := l.Open(link.Dial{Port: port})
	if err != nil {
		return nil, errNoAnswer
	}
	keep := context.AfterFunc(ctx, func() { _ = stream.Close() })
	var answer protocol.Message
	if frame, err := stream.Next(); err == nil {
		answer, _ = schema.Guest(link.FromGuest, frame.Control)
	}
	if _, done := answer.(*link.Done); done && keep() {
		return stream, nil
	}
	_ = stream.Close()
	if refusal, ok := answer.(*protocol.Error); ok && refusal.Code == protocol.CodeNotFound {
		return nil, errNotListening
	}
	return nil, errNoAnswer
}

// conn has no CloseWrite. With one, a WebSocket that the browser has closed would
// keep its place for as long as the app leaves the other half open.
type conn struct {
	net.Conn
	quiet   func() bool
	release func()
}

func (c *conn) Close() error {
	c.release()
	return c.Conn.Close()
}
