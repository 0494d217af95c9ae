package link

import (
	"errors"
	"net"
	"testing"
	"time"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

// tooLong bounds waits that end at once unless the code is wrong. It is shorter
// than any of the link's own timeouts, which would hide that.
const tooLong = 4 * time.Second

// keyStore is the server's memory of one sandbox.
type keyStore struct{ key []byte }

func (s *keyStore) accept(conn net.Conn) (*Link, error) {
	return Accept(conn, s.key, func(key []byte) error {
		s.key = key
		return nil
	})
}

type outcome struct {
	link *Link
	err  error
}

// meet runs both sides of a handshake.
func meet(t *testing.T, accept func(net.Conn) (*Link, error), id *Identity) (server, guest outcome) {
	t.Helper()
	near, far := net.Pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	done := make(chan struct{})
	go func() {
		defer close(done)
		guest.link, guest.err = id.Connect(far, Hello{Capabilities: []string{CapExec}, Writable: true})
	}()
	server.link, server.err = accept(near)
	<-done
	return server, guest
}

func linked(t *testing.T) (server, guest *Link) {
	t.Helper()
	s, g := meet(t, new(keyStore).accept, NewIdentity())
	must(t, errors.Join(s.err, g.err))
	return s.link, g.link
}

// opened returns both ends of a stream whose request has been read.
func opened(t *testing.T) (server, guest *Stream) {
	t.Helper()
	serverLink, guestLink := linked(t)
	server, err := serverLink.Open(Watch{})
	must(t, err)
	guest, err = guestLink.Accept()
	must(t, err)
	request, err := guest.Next()
	must(t, err)
	if string(request.Control) != `{"type":"watch"}` {
		t.Fatalf("the request is %q", request.Control)
	}
	return server, guest
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, from <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(tooLong):
		t.Fatalf("still waiting for %s", what)
		panic("unreachable")
	}
}
