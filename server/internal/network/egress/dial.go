package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
	"github.com/carrel-dev/carrel/server/protocol"
)

// A rule's extra is Private, or else the address that its host is to be reached at.
const Private = "private"

const (
	resolveTimeout = 10 * time.Second
	dialTimeout    = 8 * time.Second
	// maxAttempts bounds the addresses of each family that are tried.
	maxAttempts = 2
	// halfOpenTimeout is how long a host may be silent once the program has finished sending.
	halfOpenTimeout = 5 * time.Minute
)

// Network is the world outside.
type Network interface {
	Resolve(ctx context.Context, name string) ([]netip.Addr, error)
	Dial(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	// Own lists this machine's addresses.
	Own() ([]netip.Addr, error)
}

// Internet is the real Network.
type Internet struct{}

// Resolve tries no search domain on a name with a dot.
func (Internet) Resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if strings.Contains(name, ".") {
		name += "."
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

// Dial implements Network.
func (Internet) Dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

// Own implements Network.
func (Internet) Own() (own []netip.Addr, err error) {
	found, err := net.InterfaceAddrs()
	for _, address := range found {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, err
}

// addresses resolves a name that has been allowed, and returns those of its
// addresses that the extras of its rules admit.
func addresses(ctx context.Context, network Network, name string, port uint16, extras []string) (admitted []netip.AddrPort, _ *refusal) {
	for _, extra := range extras {
		if addr, err := netip.ParseAddr(extra); err == nil {
			return []netip.AddrPort{netip.AddrPortFrom(addr, port)}, nil
		} else if to, err := netip.ParseAddrPort(extra); err == nil {
			return []netip.AddrPort{to}, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	found, err := network.Resolve(ctx, name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound || err == nil && len(found) == 0 {
		return nil, failed("there is no such host")
	} else if err != nil {
		return nil, failed("the server's DNS gave no answer")
	}
	own, err := network.Own()
	if err != nil {
		return nil, failed("the server cannot list its own addresses")
	}
	mildest, tried := forbidden, map[bool]int{}
	// IPv4 goes first, since a broken route to IPv6 is the commoner fault.
	for _, addr := range slices.SortedStableFunc(slices.Values(found), func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() }) {
		addr, kind := addr.Unmap(), classify(addr)
		if slices.Contains(own, addr) {
			kind = max(kind, private)
		}
		if mildest = min(mildest, kind); (kind == public || kind == private && slices.Contains(extras, Private)) && tried[addr.Is4()] < maxAttempts {
			tried[addr.Is4()]++
			admitted = append(admitted, netip.AddrPortFrom(addr, port))
		}
	}
	switch {
	case len(admitted) > 0:
		return admitted, nil
	case mildest == private:
		return nil, denied(`its address is private or the server's own, which takes a rule of the operator's with "private"`)
	}
	return nil, denied("its address is link-local, a cloud's metadata service or reserved")
}

// dial connects to the very address that was checked. The connection ends with the grant.
func (c *connection) dial() (*outbound, *refusal) {
	if spare := c.spare.Swap(nil); spare != nil {
		return spare, nil
	}
	admitted, refused := addresses(c.grant.Context, c.Network, c.host, c.port, c.grant.Extras)
	var first error
	for _, address := range admitted {
		ctx, cancel := context.WithTimeout(c.grant.Context, dialTimeout)
		conn, err := c.Network.Dial(ctx, address)
		if cancel(); err == nil {
			return &outbound{Conn: rawconn.Wrap(conn), flow: c.flow, release: context.AfterFunc(c.grant.Context, func() { _ = conn.Close() })}, nil
		}
		first = cmp.Or(first, err)
	}
	switch errno, fromKernel := errors.AsType[syscall.Errno](first); {
	case refused != nil:
		return nil, refused
	case fromKernel:
		return nil, failed(errno.Error())
	}
	return nil, failed("it did not answer")
}

// outbound is a connection to a host, whose bytes are counted.
type outbound struct {
	net.Conn
	flow     *flow
	release  func() bool
	halfOpen atomic.Bool
}

func (o *outbound) Read(p []byte) (int, error) {
	if o.halfOpen.Load() {
		_ = o.SetReadDeadline(time.Now().Add(halfOpenTimeout))
	}
	n, err := o.Conn.Read(p)
	o.flow.received.Add(int64(n))
	return n, err
}

func (o *outbound) Write(p []byte) (int, error) {
	n, err := o.Conn.Write(p)
	o.flow.sent.Add(int64(n))
	return n, err
}

// finishSending passes on the end of what the program sends.
func (o *outbound) finishSending() {
	o.halfOpen.Store(true)
	_ = o.SetReadDeadline(time.Now().Add(halfOpenTimeout))
	if half, ok := o.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

func (o *outbound) Close() error {
	o.release()
	return o.Conn.Close()
}

// refusal is why a connection or a request goes no further.
type refusal struct {
	verdict protocol.Verdict
	reason  string
	// advice follows the reason, for the program alone.
	advice string
	// recorded says that the gate has written its receipt.
	recorded bool
}

func (r *refusal) Error() string { return r.reason }

func denied(reason string) *refusal { return &refusal{verdict: protocol.VerdictDeny, reason: reason} }
func failed(reason string) *refusal { return &refusal{verdict: protocol.VerdictFailed, reason: reason} }
