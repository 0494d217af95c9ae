package link

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/carrel-dev/carrel/server/protocol"
)

// patience is the time between keepalives, and how long the peer has to answer
// one, take a write or acknowledge a stream. So a dead peer shows within twice
// this time.
const patience = 10 * time.Second

type side int

const (
	serverSide side = iota
	guestSide
)

// Link is a connection whose ends have proved themselves.
type Link struct {
	hello     Hello
	transport *transport
	mux       *yamux.Session
}

func start(conn net.Conn, s side, keys secrets, hello Hello) (*Link, error) {
	t, err := newTransport(conn, s, keys)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.MaxStreamWindowSize = muxWindow
	config.KeepAliveInterval = patience
	config.ConnectionWriteTimeout = patience
	config.StreamOpenTimeout = patience
	config.StreamCloseTimeout = patience
	begin := yamux.Client
	if s == guestSide {
		begin = yamux.Server
		// A timeout here would discard output that a slow server has yet
		// to read.
		config.StreamCloseTimeout = 0
	}
	mux, err := begin(t, config)
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return &Link{hello: hello, transport: t, mux: mux}, nil
}

// Hello returns what the guest said of itself.
func (l *Link) Hello() Hello { return l.hello }

// Done is closed when the link has ended, for whatever reason.
func (l *Link) Done() <-chan struct{} { return l.mux.CloseChan() }

// Close ends the link and every stream on it.
func (l *Link) Close() error { return l.mux.Close() }

// Open starts a stream with its request. It is for the server's side.
func (l *Link) Open(request protocol.Message) (*Stream, error) {
	raw, err := l.mux.OpenStream()
	if err != nil {
		return nil, fmt.Errorf("opening a stream to the guest: %w", err)
	}
	s := newStream(l.transport, raw)
	// A request larger than the window waits for the guest to read it.
	timer := time.AfterFunc(patience, func() { _ = s.Close() })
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
	raw, err := l.mux.AcceptStream()
	if err != nil {
		return nil, err
	}
	return newStream(l.transport, raw), nil
}
