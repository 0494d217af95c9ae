package preview

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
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
	errNotListening       = errors.New("nothing is listening")
	errUnrequestedUpgrade = errors.New("the app switched protocols unasked")
	errBusy               = protocol.Errorf(protocol.CodeLimit,
		"the session's previews have %d connections open, which is the limit", link.MaxDials)
	errNoAnswer = protocol.Errorf(protocol.CodeUnavailable, "the sandbox could not connect to the port")
)

// newTransport returns a transport that reaches one sandbox and nothing else. It uses no proxy, resolver or socket
// of the host, and never follows a redirect.
func newTransport(dial func(address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext:            func(_ context.Context, _, address string) (net.Conn, error) { return dial(address) },
		DisableCompression:     true,
		MaxConnsPerHost:        link.MaxDials / 2,
		MaxIdleConns:           link.MaxDials / 4,
		MaxIdleConnsPerHost:    link.MaxDials / 4,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxReplyHeader,
		ReadBufferSize:         16 << 10,
	}
}

// dial connects to a port of the sandbox, and ignores the address's host. The context bounds only the connecting.
func (b *sandbox) dial(ctx context.Context, address string) (net.Conn, error) {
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
	pipe, err := b.connect(ctx, uint16(port))
	if err != nil {
		<-b.dials
		return nil, err
	}
	return &conn{Conn: pipe, release: sync.OnceFunc(func() { <-b.dials })}, nil
}

func (b *sandbox) connect(ctx context.Context, port uint16) (*link.Pipe, error) {
	l, err := b.session.Guest().Link(ctx, link.CapDial)
	if err != nil {
		return nil, err
	}
	pipe, err := guestclient.On(l).Dial(ctx, port)
	if err == nil {
		return pipe, nil
	}
	// The error goes into a page, so the guest's own words are left out.
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeNotFound {
		return nil, errNotListening
	}
	return nil, errNoAnswer
}

// conn is a connection to the app that holds one of the sandbox's dial slots. It deliberately has no CloseWrite.
// Otherwise a WebSocket that the browser has closed would hold its slot for as long as the app leaves the other
// half open.
type conn struct {
	net.Conn
	release func()
}

func (c *conn) Close() error {
	c.release()
	return c.Conn.Close()
}
