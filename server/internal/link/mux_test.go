package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/protocol"
)

// hostile returns a link to a guest that holds the key and obeys no rules.
func hostile(t *testing.T) (*Link, *rogue) {
	t.Helper()
	near, far := net.Pipe()
	keys := derive(random(keySize), nil, nil)
	server, err := start(near, serverSide, keys, Hello{})
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	peer := &rogue{conn: far, reader: bufio.NewReader(far)}
	peer.in, _ = newDirection(keys.toGuest)
	peer.out, _ = newDirection(keys.toServer)
	return server, peer
}

type rogue struct {
	conn    net.Conn
	reader  *bufio.Reader
	in, out *direction
}

func header(kind byte, flags uint16, stream, length uint32) []byte {
	h := binary.BigEndian.AppendUint16([]byte{0, kind}, flags)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(h, stream), length)
}

func TestHostileGuestLosesItsLink(t *testing.T) {
	harmless := header(muxWindowUpdate, 0, 9, 1)
	for name, record := range map[string]func(*direction) []byte{
		"opens streams": func(d *direction) []byte {
			return d.seal(nil, header(muxWindowUpdate, muxSYN, uint32(2+2*d.count), 0), nil)
		},
		"floods with pings":   func(d *direction) []byte { return d.seal(nil, header(muxPing, muxSYN, 0, 1), nil) },
		"sends half a frame":  func(d *direction) []byte { return d.seal(nil, header(muxData, 0, 1, 1<<31), []byte("x")) },
		"sends a short frame": func(d *direction) []byte { return d.seal(nil, []byte("x"), nil) },
		"sends an odd type":   func(d *direction) []byte { return d.seal(nil, header(99, 0, 0, 0), nil) },
		"claims a huge size":  func(*direction) []byte { return []byte{0x7f, 0, 0, 0} },
		"does not seal":       func(*direction) []byte { return append([]byte{0, 0, 0, muxHeader}, harmless...) },
		"repeats a record": func(d *direction) []byte {
			d.count = 0
			return d.seal(nil, harmless, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, peer := hostile(t)
			for range 2 * maxPings {
				_, _ = peer.conn.Write(record(peer.out))
			}
			receive(t, server.Done(), "the link's end")
		})
	}
}

func TestAGuestThatIgnoresWindowsLosesItsLink(t *testing.T) {
	for name, stream := range map[string]uint32{"overruns an open stream": 1, "takes no credit for a closed one": 3} {
		t.Run(name, func(t *testing.T) {
			server, peer := hostile(t)
			go func() { _, _ = peer.in.open(peer.reader) }()
			_, err := server.Open(Watch{})
			must(t, err)
			for n := 0; n < 3*maxPosted && err == nil; n++ {
				_, err = peer.conn.Write(peer.out.seal(nil, header(muxData, 0, stream, 8), make([]byte, 8)))
			}
			receive(t, server.Done(), "the link's end")
		})
	}
}

func TestKeepalivesTellADeadPeerFromAQuietOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quiet, _ := linked(t)
		dead, peer := hostile(t)
		go func() { _, _ = io.Copy(io.Discard, peer.conn) }()
		began := time.Now()
		<-dead.Done()
		if took := time.Since(began); took > 2*keepAliveInterval {
			t.Errorf("a dead peer showed after %s", took)
		}
		select {
		case <-quiet.Done():
			t.Error("a quiet link ended")
		case <-time.After(4 * maxPings * keepAliveInterval):
		}
	})
}

func TestAGuestFeelsEachKeepaliveAndMissesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, guest := opened(t)
		<-guest.Keepalives()
		for range 3 {
			began := time.Now()
			if <-guest.Keepalives(); time.Since(began) != keepAliveInterval {
				t.Errorf("a pulse came after %s", time.Since(began))
			}
		}

		near, far := net.Pipe()
		forsaken, err := start(near, guestSide, derive(random(keySize), nil, nil), Hello{})
		must(t, err)
		go func() { _, _ = io.Copy(io.Discard, far) }()
		began := time.Now()
		if <-forsaken.Done(); time.Since(began) > 2*(keepAliveInterval+time.Second) {
			t.Errorf("a dead server showed after %s", time.Since(began))
		}
	})
}

type tap struct {
	net.Conn
	seen bytes.Buffer
}

func (c *tap) Write(p []byte) (int, error) {
	c.seen.Write(p)
	return c.Conn.Write(p)
}

func TestARelayCannotReadTheLink(t *testing.T) {
	var wire tap
	server, guest := meet(t, func(conn net.Conn) (*Link, error) {
		wire.Conn = conn
		return new(keyStore).accept(&wire)
	}, NewIdentity())
	must(t, errors.Join(server.err, guest.err))
	secret := "a made-up password"
	_, err := server.link.Open(protocol.Exec{Argv: []string{secret}})
	must(t, err)
	stream, err := guest.link.Accept()
	must(t, err)
	request, err := stream.Next()
	must(t, errors.Join(err, server.link.Close()))
	if !bytes.Contains(request.Control, []byte(secret)) || bytes.Contains(wire.seen.Bytes(), []byte(secret)) {
		t.Errorf("the guest got %q, and the relay %q", request.Control, wire.seen.Bytes())
	}
}

func TestRecordsOpenOnlyUnchanged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := random(keySize)
		open := func(record []byte) ([]byte, error) {
			d, _ := newDirection(key)
			return d.open(bufio.NewReader(bytes.NewReader(record)))
		}
		head, body := rapid.SliceOf(rapid.Byte()).Draw(t, "head"), rapid.SliceOf(rapid.Byte()).Draw(t, "body")
		d, _ := newDirection(key)
		record := d.seal(nil, head, body)
		if got, err := open(record); err != nil || !bytes.Equal(got, slices.Concat(head, body)) {
			t.Fatalf("got %x and %v", got, err)
		}
		record[rapid.IntRange(0, len(record)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "flip")
		if _, err := open(record); err == nil {
			t.Fatal("a changed record opened")
		}
	})
}

// FuzzHostileGuest sends sealed frames of any content, cut at each 0xfe.
func FuzzHostileGuest(f *testing.F) {
	f.Add(slices.Concat(header(muxData, muxACK, 1, 6), appendFrame(nil, 0, []byte("x")),
		[]byte{0xfe}, header(muxWindowUpdate, muxFIN, 1, 0)))
	f.Add(header(muxWindowUpdate, muxRST|muxFIN, 1, 1<<31))
	f.Fuzz(func(t *testing.T, frames []byte) {
		server, peer := hostile(t)
		go func() { _, _ = io.Copy(io.Discard, peer.conn) }()
		stream, err := server.Open(Watch{})
		must(t, err)
		defer stream.Close()
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			for err := error(nil); err == nil; {
				_, err = stream.Next()
			}
		}()
		for frame := range bytes.SplitSeq(frames, []byte{0xfe}) {
			_, _ = peer.conn.Write(peer.out.seal(nil, frame, nil))
		}
		_ = peer.conn.Close()
		receive(t, ended, "the stream's end")
		receive(t, server.Done(), "the link's end")
	})
}
