package api

import (
	"net"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// hostileGuest is a guest that reports its status correctly, and answers a command by committing the violation
// that the command names.
func hostileGuest(violations map[string]func(*link.Stream) error) func(net.Conn) {
	identity := link.NewIdentity()
	return func(conn net.Conn) {
		l, err := identity.Connect(conn, link.Hello{Capabilities: []string{link.CapExec}, Writable: true})
		for err == nil {
			var stream *link.Stream
			if stream, err = l.Accept(); err != nil {
				return
			}
			frame, _ := stream.Next()
			request, _ := protocol.Decode([]protocol.Message{link.Watch{}, protocol.Exec{}}, frame.Control)
			switch request := request.(type) {
			case *link.Watch:
				err = stream.Send(link.Status{})
			case *protocol.Exec:
				go func() { _ = violations[request.Argv[0]](stream) }()
			}
		}
	}
}

func TestAHostileGuestIsHeldToTheProtocol(t *testing.T) {
	sending := func(m protocol.Message) func(*link.Stream) error {
		return func(s *link.Stream) error { return s.Send(m) }
	}
	violations := map[string]func(*link.Stream) error{
		"ignore the window": func(s *link.Stream) error {
			return s.SendData(protocol.StreamData, make([]byte, 2*protocol.OutputWindow))
		},
		"speak as server": sending(protocol.SessionChanged{}),
		"report a status": sending(link.Status{}),
		"a huge screen":   sending(protocol.Resized{Cols: 1 << 20, Rows: 1 << 20}),
		"an escape":       sending(protocol.Error{Code: "x", Message: "\x1b]52;c;?\a"}),
	}
	f := newFixture(t)
	f.Runtime.Serve = hostileGuest(violations)
	s := f.open(f.token(f.person("alice"), nil))
	for name := range violations {
		s.send(protocol.Exec{Channel: 1, Argv: []string{name}})
		if closed := expect[protocol.ChannelClosed](s); closed.Error == nil || !strings.Contains(closed.Error.Message, "should not have") {
			t.Errorf("%s: got %+v", name, closed)
		}
	}
	if got := f.Count("link", audit.Deny); got != int64(len(violations)) {
		t.Errorf("got %d receipts", got)
	}
}

func TestAGuestCannotSpeakOnAnotherChannel(t *testing.T) {
	f := newFixture(t)
	f.Runtime.Serve = hostileGuest(map[string]func(*link.Stream) error{
		"redirect": func(s *link.Stream) error {
			return s.Send(protocol.ChannelClosed{Channel: 9, Reason: protocol.ClosedExit})
		},
	})
	s := f.open(f.token(f.person("alice"), nil))
	s.send(protocol.Exec{Channel: 1, Argv: []string{"redirect"}})
	if closed := expect[protocol.ChannelClosed](s); closed.Channel != 1 {
		t.Errorf("got %+v", closed)
	}
}
