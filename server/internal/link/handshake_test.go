package link

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

// script is a peer that says its piece, whatever it hears.
type script struct {
	io.Reader
	heard bytes.Buffer
}

func (s *script) Write(p []byte) (int, error) { return s.heard.Write(p) }

func saying(messages ...any) *script {
	var said bytes.Buffer
	for _, m := range messages {
		if _, err := writeHandshake(&said, m); err != nil {
			panic(err)
		}
	}
	return &script{Reader: &said}
}

func noRegistering(t interface{ Error(...any) }) func([]byte) error {
	return func([]byte) error {
		t.Error("a key was registered")
		return nil
	}
}

func TestKeyIsRegisteredOnceAndThenOnlyProved(t *testing.T) {
	id, store := NewIdentity(), new(keyStore)
	server, guest := meet(t, store.accept, id)
	must(t, errors.Join(server.err, guest.err))
	if hello := server.link.Hello(); !hello.Writable || !slices.Equal(hello.Capabilities, []string{CapExec}) {
		t.Errorf("Hello is %+v", hello)
	}

	stranger := saying()
	_, _ = id.greet(stranger, Hello{})
	var g greeting
	_, err := readHandshake(&stranger.heard, &g)
	must(t, err)
	if g.Key != nil {
		t.Error("the guest still offers its key")
	}

	server, guest = meet(t, func(c net.Conn) (*Link, error) { return Accept(c, store.key, noRegistering(t)) }, id)
	must(t, errors.Join(server.err, guest.err))
}

func TestGuestOffersItsKeyUntilAServerHasProvedItself(t *testing.T) {
	id, store := NewIdentity(), new(keyStore)
	crash := errors.New("crashed after saving")
	server, guest := meet(t, func(c net.Conn) (*Link, error) {
		return Accept(c, nil, func(key []byte) error {
			store.key = key
			return crash
		})
	}, id)
	if !errors.Is(server.err, crash) || guest.err == nil {
		t.Fatalf("a refused key gave %v and %v", server.err, guest.err)
	}
	server, guest = meet(t, store.accept, id)
	must(t, errors.Join(server.err, guest.err))
}

func TestImpostorsAreRefused(t *testing.T) {
	known := func() *Identity {
		id := NewIdentity()
		id.known.Store(true)
		return id
	}
	for name, c := range map[string]struct {
		stored []byte
		guest  *Identity
	}{
		"another key offered": {random(keySize), NewIdentity()},
		"another key held":    {random(keySize), known()},
		"no key at all":       {nil, known()},
	} {
		t.Run(name, func(t *testing.T) {
			server, guest := meet(t, func(conn net.Conn) (*Link, error) { return Accept(conn, c.stored, noRegistering(t)) }, c.guest)
			if !errors.Is(server.err, ErrImpostor) || guest.err == nil {
				t.Errorf("the server says %v, and the guest %v", server.err, guest.err)
			}
		})
	}
}

func TestGuestSignsNothingForAStranger(t *testing.T) {
	id := NewIdentity()
	stranger := saying(answer{Nonce: random(nonceSize), Proof: random(32)})
	if _, err := id.greet(stranger, Hello{}); !errors.Is(err, ErrImpostor) || id.known.Load() {
		t.Fatalf("got %v", err)
	}
	var reply answer
	_, err := readHandshake(&stranger.heard, new(greeting))
	must(t, err)
	_, err = readHandshake(&stranger.heard, &reply)
	must(t, err)
	if len(reply.Proof) > 0 {
		t.Error("the guest gave a proof")
	}
}

// converse runs a handshake in which edit sees each of the three messages on
// its way, and may change it.
func converse(key []byte, edit func(step int, body []byte) []byte) (serverErr, guestErr error) {
	id := &Identity{key: key}
	id.known.Store(true)
	near, far := net.Pipe()
	step := 0
	through := func(conn net.Conn) io.ReadWriter {
		return struct {
			io.Reader
			io.Writer
		}{conn, writerFunc(func(p []byte) (int, error) {
			step++
			body := edit(step, slices.Clone(p[2:]))
			return conn.Write(append([]byte{byte(len(body) >> 8), byte(len(body))}, body...))
		})}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer far.Close()
		_, guestErr = id.greet(through(far), Hello{Capabilities: []string{CapTerminal}})
	}()
	_, _, serverErr = challenge(through(near), key, nil)
	_ = near.Close()
	<-done
	return serverErr, guestErr
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestReplayedAndReflectedProofsAreRefused(t *testing.T) {
	key := random(keySize)
	var seen [4]json.RawMessage
	serverErr, guestErr := converse(key, func(step int, body []byte) []byte {
		seen[step] = body
		return body
	})
	must(t, errors.Join(serverErr, guestErr))

	if _, _, err := challenge(saying(seen[1], seen[3]), key, nil); !errors.Is(err, ErrImpostor) {
		t.Errorf("a replayed guest gave %v", err)
	}
	if _, err := (&Identity{key: key}).greet(saying(seen[2]), Hello{}); !errors.Is(err, ErrImpostor) {
		t.Errorf("a replayed server gave %v", err)
	}
	serverErr, _ = converse(key, func(step int, body []byte) []byte {
		seen[step] = body
		return seen[min(step, 2)]
	})
	if !errors.Is(serverErr, ErrImpostor) {
		t.Errorf("the server's own proof gave %v", serverErr)
	}
}

func TestAnyChangeToTheGreetingFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		at, flip := rapid.IntRange(0, 1000).Draw(t, "at"), rapid.ByteMin(1).Draw(t, "flip")
		serverErr, guestErr := converse(random(keySize), func(step int, body []byte) []byte {
			if step == 1 {
				body[at%len(body)] ^= flip
			}
			return body
		})
		if serverErr == nil || guestErr == nil {
			t.Fatalf("the server says %v, and the guest %v", serverErr, guestErr)
		}
	})
}

func TestMalformedGreetingsAreRefused(t *testing.T) {
	nonce, key := random(nonceSize), random(keySize)
	for want, peer := range map[string]*script{
		"version 2":          saying(greeting{Version: 2, Nonce: nonce, Key: key}),
		"wrong length":       saying(greeting{Version: version, Nonce: nonce, Key: key[:1]}),
		"nonce":              saying(greeting{Version: version, Key: key}),
		"64 capabilities":    saying(greeting{version, nonce, key, Hello{Capabilities: make([]string, 65)}}),
		"capability of over": saying(greeting{version, nonce, key, Hello{Capabilities: []string{strings.Repeat("x", 65)}}}),
		"limit of 8192":      {Reader: strings.NewReader("GET / HTTP/1.1\r\n\r\n")},
		"invalid character":  {Reader: strings.NewReader("\x00\x02hi")},
	} {
		if _, _, err := challenge(peer, nil, noRegistering(t)); err == nil || !strings.Contains(err.Error(), want) || peer.heard.Len() > 0 {
			t.Errorf("want %q and no answer; got %v and %q", want, err, peer.heard.Bytes())
		}
	}
}

func TestSilentPeerIsHungUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		if _, err := Accept(near, nil, noRegistering(t)); err == nil || !strings.Contains(err.Error(), "no answer") {
			t.Errorf("got %v", err)
		}
		if _, err := far.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the connection gave %v", err)
		}
	})
}

func FuzzHandshake(f *testing.F) {
	for _, seed := range []*script{
		saying(greeting{Version: version, Nonce: make([]byte, nonceSize)}, answer{Proof: make([]byte, 32)}),
		saying(answer{Nonce: make([]byte, nonceSize), Proof: make([]byte, 32)}),
	} {
		said, _ := io.ReadAll(seed)
		f.Add(said)
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		if _, _, err := challenge(&script{Reader: bytes.NewReader(said)}, random(keySize), noRegistering(t)); err == nil {
			t.Error("passed as the guest")
		}
		if _, err := NewIdentity().greet(&script{Reader: bytes.NewReader(said)}, Hello{}); err == nil {
			t.Error("passed as the server")
		}
	})
}
