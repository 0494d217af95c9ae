package network

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
)

// maxNames bounds the names that have an address. The one that has gone unused
// for longest makes way.
const maxNames = 1024

var (
	usualPorts = []uint16{80, 443, 22}
	// addresses is so large that none comes round while a program remembers it.
	addresses = netip.MustParsePrefix("127.64.0.0/10")
	loopback  = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

type name struct {
	host      string
	addr      netip.Addr
	listeners map[uint16]*net.TCPListener
	place     *list.Element
}

// names listens on the address of each name, and on no other.
type names struct {
	accepted func(conn *net.TCPConn, host string, port uint16)
	// taken hears of a port that a program holds. It must not wait.
	taken func(host string, port uint16)

	mu     sync.Mutex
	routes []link.Route
	byHost map[string]*name
	recent list.List // Of *name, the latest used first.
	last   netip.Addr
}

func newNames(accepted func(*net.TCPConn, string, uint16), taken func(string, uint16)) *names {
	return &names{accepted: accepted, taken: taken, byHost: map[string]*name{}, last: addresses.Addr()}
}

func (n *names) setRoutes(routes []link.Route) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.routes = routes
	for _, known := range n.byHost {
		n.listen(known)
	}
}

// routed returns the ports that rules name for a host, and those of them that one
// allows. It needs n.mu.
func (n *names) routed(host string) (ports, allowed []uint16) {
	for _, route := range n.routes {
		if suffix, wildcard := strings.CutPrefix(route.Host, "*"); host == route.Host || wildcard && strings.HasSuffix(host, suffix) {
			if ports = append(ports, route.Port); !route.Denied {
				allowed = append(allowed, route.Port)
			}
		}
	}
	return ports, allowed
}

// lookUp returns the address of a host in lower case, or false if it cannot be reached.
func (n *names) lookUp(host string) (netip.Addr, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	routed, allowed := n.routed(host)
	switch top := host[strings.LastIndexByte(host, '.')+1:]; {
	case top == "localhost":
		return loopback, true
	case top == "invalid", top == host && len(routed) == 0:
		return netip.Addr{}, false
	}
	known := n.byHost[host]
	if known == nil {
		if len(n.byHost) == maxNames {
			n.forget(n.recent.Back().Value.(*name))
		}
		if n.last = n.last.Next(); !addresses.Contains(n.last) {
			n.last = addresses.Addr().Next()
		}
		known = &name{host: host, addr: n.last, listeners: map[uint16]*net.TCPListener{}}
		n.byHost[host], known.place = known, n.recent.PushFront(known)
	}
	n.recent.MoveToFront(known.place)
	n.listen(known)
	usable := true
	for _, port := range slices.Concat(usualPorts, allowed) {
		if known.listeners[port] == nil {
			n.taken(host, port)
			// A client that meant a remote database must not reach a local one. But a
			// local server on port 80 must not cut off every host.
			usable = usable && slices.Contains(usualPorts, port)
		}
	}
	return known.addr, usable
}

// forget needs n.mu.
func (n *names) forget(old *name) {
	for _, listener := range old.listeners {
		_ = listener.Close()
	}
	n.recent.Remove(old.place)
	delete(n.byHost, old.host)
}

// listen makes a name's listeners those that it should have. A port that a
// program has taken on every address is tried again at the next look-up.
func (n *names) listen(known *name) {
	routed, _ := n.routed(known.host)
	ports := slices.Concat(usualPorts, routed)
	for port, listener := range known.listeners {
		if !slices.Contains(ports, port) {
			_ = listener.Close()
			delete(known.listeners, port)
		}
	}
	for _, port := range ports {
		if known.listeners[port] != nil {
			continue
		}
		if listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(known.addr, port))); err == nil {
			known.listeners[port] = listener
			go accept(listener, func(conn *net.TCPConn) { n.accepted(conn, known.host, port) })
		}
	}
}

// accept ends when the listener is closed.
func accept(listener *net.TCPListener, use func(*net.TCPConn)) {
	for {
		conn, err := listener.AcceptTCP()
		switch {
		case err == nil:
			use(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(100 * time.Millisecond)
		}
	}
}
