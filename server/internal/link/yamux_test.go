package link

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hashicorp/yamux"

	"github.com/carrel-dev/carrel/server/protocol"
)

// sealed gives yamux the records of the link. It writes each header, and then its body, in one call.
type sealed struct {
	rogue
	unread, held []byte
}

func (s *sealed) Read(p []byte) (n int, err error) {
	if len(s.unread) == 0 {
		s.unread, err = s.in.open(s.reader)
	}
	n = copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, err
}

func (s *sealed) Write(p []byte) (int, error) {
	if s.held == nil && muxFrame(p).kind() == muxData {
		s.held = bytes.Clone(p)
		return len(p), nil
	}
	_, err := s.conn.Write(s.out.seal(nil, s.held, p))
	s.held = nil
	return len(p), err
}

func (s *sealed) Close() error { return s.conn.Close() }

// Guests outlive upgrades, and the first ones run yamux itself.
func TestAGuestThatRunsYamuxIsUnderstood(t *testing.T) {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	must(t, err)
	defer listener.Close()
	far, err := net.Dial("unix", listener.Addr().String())
	must(t, err)
	near, err := listener.Accept()
	must(t, err)
	keys := derive(random(keySize), nil, nil)
	server, err := start(near, serverSide, keys, Hello{})
	must(t, err)
	defer server.Close()
	old := &sealed{rogue: rogue{conn: far, reader: bufio.NewReader(far)}}
	old.in, _ = newDirection(keys.toGuest)
	old.out, _ = newDirection(keys.toServer)
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	guest, err := yamux.Server(old, config)
	must(t, err)
	go func() {
		for stream, err := guest.Accept(); err == nil; stream, err = guest.Accept() {
			go func() { _, _ = io.Copy(stream, stream) }()
		}
	}()

	var all sync.WaitGroup
	for n := range 8 {
		stream, err := server.Open(Watch{})
		must(t, err)
		_, err = stream.Next()
		must(t, err)
		sent, pipe := random(3*muxWindow+n), NewPipe(stream)
		all.Go(func() {
			_ = stream.SendData(protocol.StreamData, sent)
			_ = pipe.CloseWrite()
		})
		all.Go(func() {
			defer stream.Close()
			if n%2 == 0 {
				return // The guest's echo must not stick, nor harm the others.
			} else if got, err := io.ReadAll(pipe); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("got %d of %d bytes, and %v", len(got), len(sent), err)
			}
		})
	}
	all.Wait()
	_, err = guest.Ping()
	must(t, err)
}
