//go:build linux

// Package agentsocket is where programs in the sandbox call on Carrel. It hands them to the
// server, which knows by the link who is calling.
package agentsocket

import (
	"bufio"
	"errors"
	"io"
	"net"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Socket is abstract: nothing can unlink it, and the name is taken for as long as the guest lives.
const Socket = "@carrel/desk"

const (
	// maxCallers is more than the server takes at once. The rest wait their turn.
	maxCallers = 64
	// callerTimeout is how long a caller has for its first line, and then waits for the server.
	callerTimeout = 20 * time.Second
	// maxFirstLine admits the longest prompt with every character escaped.
	maxFirstLine = 32 << 10
)

// Server takes calls.
type Server struct {
	Agents
	waiting chan caller
}

type caller struct {
	net.Conn
	said  io.Reader
	ended chan struct{}
}

// New returns a Desk that calls onChange, which must not wait, when an agent's state does.
func New(onChange func()) *Server {
	return &Server{Agents: Agents{onChange: onChange}, waiting: make(chan caller)}
}

// Listen takes calls until the listener is closed.
func (d *Server) Listen(listener net.Listener) {
	slots := make(chan struct{}, maxCallers)
	for {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		go func() {
			defer func() { <-slots }()
			if err != nil {
				time.Sleep(time.Second)
				return
			}
			defer conn.Close()
			d.answer(conn)
		}()
	}
}

func (d *Server) answer(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(callerTimeout))
	said := bufio.NewReaderSize(conn, maxFirstLine)
	first, err := peekLine(said)
	if err != nil {
		return
	}
	message, _ := protocol.Decode(link.FromCaller, first)
	if state, ok := message.(*link.CallState); ok {
		_ = link.WriteLine(conn, d.Set(*state))
		return
	}
	_ = conn.SetDeadline(time.Time{})
	c := caller{conn, said, make(chan struct{})}
	select {
	case d.waiting <- c:
		<-c.ended
	case <-time.After(callerTimeout):
		_ = link.WriteLine(conn, protocol.Errorf(protocol.CodeUnavailable, "Carrel's server is out of reach, or has too many callers from this sandbox"))
	}
}

func peekLine(r *bufio.Reader) ([]byte, error) {
	for n := 1; ; n++ {
		if line, err := r.Peek(n); err != nil || line[n-1] == '\n' {
			return line, err
		}
	}
}

// Accept joins the stream to the next caller, until either ends.
func (d *Server) Accept(_ *link.AcceptCaller, stream *link.Stream) {
	var c caller
	select {
	case c = <-d.waiting:
	case <-stream.Context().Done():
		return
	}
	defer close(c.ended)
	stream.Reply(nil, nil)
	pipe, sent := link.NewPipe(stream), make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(pipe, c.said)
		_ = stream.Close()
	}()
	// A caller that has stopped reading must not hold this up once the link has ended.
	go func() {
		<-stream.Context().Done()
		_ = c.SetDeadline(time.Now().Add(time.Second))
	}()
	_, _ = io.Copy(struct{ io.Writer }{c}, pipe)
	_ = c.Close()
	_ = stream.Close()
	<-sent
}
