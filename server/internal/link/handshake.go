package link

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// The handshake is three messages, each two bytes of length and then JSON:
//
//	guest  → greeting   a nonce, Hello, and the key until it has met the server
//	server → answer     a nonce and the server's proof
//	guest  → answer     the guest's proof
//
// A proof is an HMAC of the whole greeting and the server's nonce. The server
// goes first, so the guest signs nothing for an unproven peer.
const (
	version          = 1
	keySize          = 32
	nonceSize        = 32
	maxHandshake     = 8 << 10
	maxCapabilities  = 64
	maxCapability    = 64
	handshakeTimeout = 5 * time.Second
)

// ErrImpostor means that the other end does not hold the sandbox's key.
var ErrImpostor = errors.New("the other end of the link does not hold this sandbox's key")

type greeting struct {
	Version int    `json:"version"`
	Nonce   []byte `json:"nonce"`
	Key     []byte `json:"key,omitempty"`
	Hello   Hello  `json:"hello"`
}

type answer struct {
	Nonce []byte `json:"nonce,omitempty"`
	Proof []byte `json:"proof"`
}

// secrets are all that one connection derives from the key.
type secrets struct{ serverProof, guestProof, toGuest, toServer []byte }

func derive(key, greeting, serverNonce []byte) secrets {
	sum := func(purpose string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte("carrel link " + purpose + "\x00"))
		mac.Write(serverNonce)
		mac.Write(greeting)
		return mac.Sum(nil)
	}
	return secrets{sum("server proof"), sum("guest proof"), sum("to guest"), sum("to server")}
}

// Accept runs the server's side of the handshake under a deadline. key is what
// is known for this sandbox, or nil at first. In that case register is given the guest's key
// before the server proves itself, and may refuse. It closes conn on failure.
func Accept(conn net.Conn, key []byte, register func(key []byte) error) (*Link, error) {
	var hello Hello
	keys, err := underDeadline(conn, func() (keys secrets, err error) {
		hello, keys, err = challenge(conn, key, register)
		return keys, err
	})
	if err != nil {
		return nil, err
	}
	return start(conn, serverSide, keys, hello)
}

func challenge(conn io.ReadWriter, key []byte, register func([]byte) error) (Hello, secrets, error) {
	var g greeting
	raw, err := readHandshake(conn, &g)
	if err != nil {
		return Hello{}, secrets{}, err
	}
	if err := g.check(); err != nil {
		return Hello{}, secrets{}, err
	}
	switch {
	case len(key) == 0 && len(g.Key) == 0, len(key) > 0 && len(g.Key) > 0 && !hmac.Equal(key, g.Key):
		return Hello{}, secrets{}, ErrImpostor
	case len(key) == 0:
		if err := register(g.Key); err != nil {
			return Hello{}, secrets{}, fmt.Errorf("registering the guest's key: %w", err)
		}
		key = g.Key
	}
	nonce := random(nonceSize)
	keys := derive(key, raw, nonce)
	if _, err := writeHandshake(conn, answer{Nonce: nonce, Proof: keys.serverProof}); err != nil {
		return Hello{}, secrets{}, err
	}
	var reply answer
	if _, err := readHandshake(conn, &reply); err != nil {
		return Hello{}, secrets{}, err
	}
	if !hmac.Equal(reply.Proof, keys.guestProof) {
		return Hello{}, secrets{}, ErrImpostor
	}
	return g.Hello, keys, nil
}

func (g greeting) check() error {
	switch {
	case g.Version != version:
		return fmt.Errorf("the guest speaks version %d of the link and this server version %d: restart the session", g.Version, version)
	case len(g.Nonce) != nonceSize, len(g.Key) != 0 && len(g.Key) != keySize:
		return errors.New("the greeting has a nonce or key of the wrong length")
	case len(g.Hello.Capabilities) > maxCapabilities:
		return fmt.Errorf("the greeting lists over %d capabilities", maxCapabilities)
	}
	for _, name := range g.Hello.Capabilities {
		if len(name) > maxCapability {
			return fmt.Errorf("the greeting has a capability of over %d bytes", maxCapability)
		}
	}
	return nil
}

// Identity is a guest's key. It exists only in the guest's memory and the
// server's store.
type Identity struct {
	key []byte
	// known is set once a server has proved that it holds the key. Until
	// then no user code runs, so nobody can overhear the key.
	known atomic.Bool
}

// NewIdentity makes a random key.
func NewIdentity() *Identity { return &Identity{key: random(keySize)} }

// Connect runs the guest's side of the handshake under a deadline. It closes
// conn on failure.
func (id *Identity) Connect(conn net.Conn, hello Hello) (*Link, error) {
	keys, err := underDeadline(conn, func() (secrets, error) { return id.greet(conn, hello) })
	if err != nil {
		return nil, err
	}
	return start(conn, guestSide, keys, hello)
}

func (id *Identity) greet(conn io.ReadWriter, hello Hello) (secrets, error) {
	g := greeting{Version: version, Nonce: random(nonceSize), Hello: hello}
	if !id.known.Load() {
		g.Key = id.key
	}
	raw, err := writeHandshake(conn, g)
	if err != nil {
		return secrets{}, err
	}
	var reply answer
	if _, err := readHandshake(conn, &reply); err != nil {
		return secrets{}, err
	}
	keys := derive(id.key, raw, reply.Nonce)
	if len(reply.Nonce) != nonceSize || !hmac.Equal(reply.Proof, keys.serverProof) {
		// An empty proof gives nothing away, and tells a server with the
		// wrong key why this ends.
		_, _ = writeHandshake(conn, answer{})
		return secrets{}, ErrImpostor
	}
	id.known.Store(true)
	_, err = writeHandshake(conn, answer{Proof: keys.guestProof})
	return keys, err
}

// underDeadline ends a slow handshake by closing conn, which works on
// connections that have no deadlines too.
func underDeadline(conn net.Conn, handshake func() (secrets, error)) (secrets, error) {
	timer := time.AfterFunc(handshakeTimeout, func() { _ = conn.Close() })
	keys, err := handshake()
	if !timer.Stop() && !errors.Is(err, ErrImpostor) {
		err = fmt.Errorf("no answer within %s", handshakeTimeout)
	}
	if err != nil {
		_ = conn.Close()
		return secrets{}, fmt.Errorf("link handshake: %w", err)
	}
	return keys, nil
}

// writeHandshake sends one message and returns its JSON.
func writeHandshake(w io.Writer, message any) ([]byte, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	size := len(body)
	if size > maxHandshake {
		return nil, tooLarge("handshake message", size, maxHandshake)
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(size)), body...))
	return body, err
}

// readHandshake reads one message, and no further, and returns its JSON.
func readHandshake(r io.Reader, message any) ([]byte, error) {
	var head [2]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint16(head[:]))
	if size > maxHandshake {
		return nil, tooLarge("handshake message", size, maxHandshake)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, err
	}
	return body, json.Unmarshal(body, message)
}

func tooLarge(what string, size, limit int) error {
	return fmt.Errorf("a %s of %d bytes is over the link's limit of %d", what, size, limit)
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return b
}
