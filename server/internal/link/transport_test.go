package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/protocol"
)

// hostile returns a link to a guest that holds the key and obeys no rules.
func hostile(t *testing.T) (*Link, *transport) {
	t.Helper()
	near, far := net.Pipe()
	keys := derive(random(keySize), nil, nil)
	server, err := start(near, serverSide, keys, Hello{})
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	peer, err := newTransport(far, guestSide, keys)
	must(t, err)
	return server, peer
}

func header(kind byte, flags uint16, stream, length uint32) []byte {
	h := binary.BigEndian.AppendUint16([]byte{0, kind}, flags)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(h, stream), length)
}

func TestHostileGuestLosesItsLink(t *testing.T) {
	harmless := header(muxWindowUpdate, 0, 9, 1)
	for name, record := range map[string]func(*direction) []byte{
		"opens streams":       func(d *direction) []byte { return d.seal(header(muxWindowUpdate, muxSYN, uint32(2+2*d.count), 0), nil) },
		"floods with pings":   func(d *direction) []byte { return d.seal(header(muxPing, muxSYN, 0, 1), nil) },
		"sends half a frame":  func(d *direction) []byte { return d.seal(header(muxData, 0, 1, 1<<31), []byte("x")) },
		"sends a short frame": func(d *direction) []byte { return d.seal([]byte("x"), nil) },
		"sends an odd type":   func(d *direction) []byte { return d.seal(header(99, 0, 0, 0), nil) },
		"claims a huge size":  func(*direction) []byte { return []byte{0x7f, 0, 0, 0} },
		"does not seal":       func(*direction) []byte { return append([]byte{0, 0, 0, muxHeader}, harmless...) },
		"repeats a record": func(d *direction) []byte {
			d.count = 0
			return d.seal(harmless, nil)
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

func TestKeepalivesTellADeadPeerFromAQuietOne(t *testing.T) {
	// yamux pools timers for the whole process, and those of a fake clock must
	// not mix with real ones.
	if os.Getenv("LINK_TEST_ALONE") == "" {
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		alone.Env = append(os.Environ(), "LINK_TEST_ALONE=1")
		if out, err := alone.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	synctest.Test(t, func(t *testing.T) {
		quiet, _ := linked(t)
		dead, peer := hostile(t)
		go func() { _, _ = io.Copy(io.Discard, peer.conn) }()
		began := time.Now()
		<-dead.Done()
		if took := time.Since(began); took > 2*patience {
			t.Errorf("a dead peer showed after %s", took)
		}
		select {
		case <-quiet.Done():
			t.Error("a quiet link ended")
		case <-time.After(4 * maxPings * patience):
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
		record := d.seal(head, body)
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
	f.Add(slices.Concat(header(muxData, muxACK, 1, 6), appendFrame(nil, 0, []byte("x")), []byte{0xfe}, header(muxWindowUpdate, muxFIN, 1, 0)))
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
			_, _ = peer.conn.Write(peer.out.seal(frame, nil))
		}
		_ = peer.Close()
		receive(t, ended, "the stream's end")
		receive(t, server.Done(), "the link's end")
	})
}
