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

// maxHosts bounds the host names that have an address. The least recently used
// name is evicted.
const maxHosts = 1024

var (
	defaultPorts = []uint16{80, 443, 22}
	// addresses is large enough that no address is reused while a program still has it cached.
	addresses = netip.MustParsePrefix("127.64.0.0/10")
	loopback  = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// hostEntry is a host name, its loopback address and the listeners on that address.
type hostEntry struct {
	host      string
	addr      netip.Addr
	listeners map[uint16]*net.TCPListener
	element   *list.Element
}

// hostTable gives each host name a loopback address, and listens on those addresses only.
type hostTable struct {
	accepted func(conn *net.TCPConn, host string, port uint16)
	// portInUse is called for a port that a program in the sandbox already listens on. It must not block.
	portInUse func(host string, port uint16)

	mu     sync.Mutex
	routes []link.Route
	byHost map[string]*hostEntry
	recent list.List // Of *hostEntry, the most recently used first.
	last   netip.Addr
}

func newHostTable(accepted func(*net.TCPConn, string, uint16), portInUse func(string, uint16)) *hostTable {
	return &hostTable{accepted: accepted, portInUse: portInUse, byHost: map[string]*hostEntry{}, last: addresses.Addr()}
}

func (t *hostTable) setRoutes(routes []link.Route) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.routes = routes
	for _, entry := range t.byHost {
		t.listen(entry)
	}
}

// routed returns the ports that rules name for a host, and which of those ports are
// allowed. The caller must hold t.mu.
func (t *hostTable) routed(host string) (ports, allowed []uint16) {
	for _, route := range t.routes {
		if suffix, wildcard := strings.CutPrefix(route.Host, "*"); host == route.Host || wildcard && strings.HasSuffix(host, suffix) {
			ports = append(ports, route.Port)
			if !route.Denied {
				allowed = append(allowed, route.Port)
			}
		}
	}
	return ports, allowed
}

// lookUp returns the address of a host, whose name must be in lower case, or false if the host cannot be reached.
func (t *hostTable) lookUp(host string) (netip.Addr, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	routed, allowed := t.routed(host)
	switch top := host[strings.LastIndexByte(host, '.')+1:]; {
	case top == "localhost":
		return loopback, true
	case top == "invalid", top == host && len(routed) == 0:
		return netip.Addr{}, false
	}
	entry := t.byHost[host]
	if entry == nil {
		if len(t.byHost) == maxHosts {
			t.evict(t.recent.Back().Value.(*hostEntry))
		}
		t.last = t.last.Next()
		if !addresses.Contains(t.last) {
			t.last = addresses.Addr().Next()
		}
		entry = &hostEntry{host: host, addr: t.last, listeners: map[uint16]*net.TCPListener{}}
		t.byHost[host], entry.element = entry, t.recent.PushFront(entry)
	}
	t.recent.MoveToFront(entry.element)
	t.listen(entry)
	usable := true
	for _, port := range slices.Concat(defaultPorts, allowed) {
		if entry.listeners[port] == nil {
			t.portInUse(host, port)
			// A client that meant a remote database must not reach a local one. But a
			// local server on port 80 must not cut off every host.
			usable = usable && slices.Contains(defaultPorts, port)
		}
	}
	return entry.addr, usable
}

// evict removes a host and closes its listeners. The caller must hold t.mu.
func (t *hostTable) evict(old *hostEntry) {
	for _, listener := range old.listeners {
		_ = listener.Close()
	}
	t.recent.Remove(old.element)
	delete(t.byHost, old.host)
}

// listen opens and closes a host's listeners to match the routes. If a program already listens
// on a port on every address, that port is tried again at the next lookup. The caller must hold t.mu.
func (t *hostTable) listen(entry *hostEntry) {
	routed, _ := t.routed(entry.host)
	ports := slices.Concat(defaultPorts, routed)
	for port, listener := range entry.listeners {
		if !slices.Contains(ports, port) {
			_ = listener.Close()
			delete(entry.listeners, port)
		}
	}
	for _, port := range ports {
		if entry.listeners[port] != nil {
			continue
		}
		if listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(entry.addr, port))); err == nil {
			entry.listeners[port] = listener
			go accept(listener, func(conn *net.TCPConn) { t.accepted(conn, entry.host, port) })
		}
	}
}

// accept passes each connection to use, until the listener is closed.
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
