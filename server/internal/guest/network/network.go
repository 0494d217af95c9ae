// Package network makes a sandbox that has no network look as if it had one. It
// gives each name a loopback address of its own, and offers the server each
// connection to one. It decides nothing.
package network

import (
	"net"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxConnections is more than the server carries, so that it is the one to
	// refuse, and can say why.
	maxConnections = 512
	// knockTimeout is how long a connection waits for the link and the server.
	knockTimeout = 20 * time.Second
)

// Options describe the sandbox.
type Options struct {
	// Resolver is the address that resolv.conf names, with its port.
	Resolver string
	// Dir takes the files of certificates and settings.
	Dir string
	// Env is the image's, and SetEnv adds to it for later programs.
	Env    []string
	SetEnv func([]string)
}

// Network is the guest's side of egress. It does nothing until it is served.
type Network struct {
	options Options
	names   *names
	resolve func() error
	slots   chan struct{}
	// These are read by the stream of the present link, if there is one.
	knocks, taken chan link.ConnectRequest

	// applyMu keeps settings in order.
	applyMu  sync.Mutex
	settings *link.Network

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]*net.TCPConn
}

// New returns a Network.
func New(options Options) *Network {
	n := &Network{options: options, slots: make(chan struct{}, maxConnections), knocks: make(chan link.ConnectRequest), taken: make(chan link.ConnectRequest, 16), waiting: map[uint32]*net.TCPConn{}}
	n.names = newNames(n.accepted, n.noteTaken)
	n.resolve = sync.OnceValue(func() error { return serveDNS(options.Resolver, n.lookUp) })
	return n
}

// Serve applies settings and passes on knocks, for as long as the stream lasts.
func (n *Network) Serve(settings *link.Network, stream *link.Stream) {
	stream.Reply(nil, n.apply(settings))
	var knocking sync.WaitGroup
	defer knocking.Wait()
	defer stream.Close()
	knocking.Go(func() {
		for {
			select {
			case knock := <-n.knocks:
				_ = stream.Send(knock)
			case knock := <-n.taken:
				_ = stream.Send(knock)
			case <-stream.Context().Done():
				return
			}
		}
	})
	for frame, err := stream.Next(); err == nil; frame, err = stream.Next() {
		message, _ := protocol.Decode(link.ToGuest, frame.Control)
		if settings, ok := message.(*link.Network); ok {
			_ = n.apply(settings)
		}
	}
}

func (n *Network) apply(settings *link.Network) error {
	n.applyMu.Lock()
	defer n.applyMu.Unlock()
	n.settings = settings
	n.names.setRoutes(settings.Routes)
	env, err := writeFiles(n.options.Dir, n.options.Env, settings)
	n.options.SetEnv(append(env, settings.Env...))
	if err := n.resolve(); err != nil {
		return err
	}
	return err
}

// lookUp first restores the files, which a program that tidies /tmp may have removed.
func (n *Network) lookUp(host string) (netip.Addr, bool) {
	n.applyMu.Lock()
	if !fileExists(filepath.Join(n.options.Dir, rootsFile)) {
		_, _ = writeFiles(n.options.Dir, n.options.Env, n.settings)
	}
	n.applyMu.Unlock()
	return n.names.lookUp(host)
}

// accepted holds a connection until the server takes it, or for knockTimeout.
func (n *Network) accepted(conn *net.TCPConn, host string, port uint16) {
	select {
	case n.slots <- struct{}{}:
	default:
		reset(conn)
		return
	}
	n.mu.Lock()
	n.lastID++
	id := n.lastID
	n.waiting[id] = conn
	n.mu.Unlock()
	time.AfterFunc(knockTimeout, func() { n.Carry(id, reset) })
	go func() {
		select {
		case n.knocks <- link.ConnectRequest{ID: id, Host: host, Port: port}:
		case <-time.After(knockTimeout):
		}
	}()
}

// noteTaken drops the news if much of it is waiting. The next look-up repeats it.
func (n *Network) noteTaken(host string, port uint16) {
	select {
	case n.taken <- link.ConnectRequest{Host: host, Port: port, PortInUse: true}:
	default:
	}
}

// Carry hands a connection that is still waiting to use, which must close it.
func (n *Network) Carry(id uint32, use func(*net.TCPConn)) {
	n.mu.Lock()
	conn := n.waiting[id]
	delete(n.waiting, id)
	n.mu.Unlock()
	if conn != nil {
		use(conn)
		<-n.slots
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
