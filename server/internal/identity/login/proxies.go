package login

import (
	"net/netip"
	"slices"
	"strings"
)

// Proxies lists the addresses of the reverse proxies whose headers are trusted.
type Proxies []netip.Prefix

// Trusts reports whether addr is a trusted proxy.
func (p Proxies) Trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(addr.Unmap().WithZone("")) })
}

// Client returns the address of the client behind a request that came from peer with these X-Forwarded-For headers. Each
// proxy appends its own peer, so the list is read backwards, and only as far as trusted proxies wrote it.
func (p Proxies) Client(peer netip.Addr, forwardedFor []string) netip.Addr {
	for _, hop := range slices.Backward(strings.Split(strings.Join(forwardedFor, ","), ",")) {
		addr, err := netip.ParseAddr(strings.TrimSpace(hop))
		if withPort, portErr := netip.ParseAddrPort(strings.TrimSpace(hop)); portErr == nil {
			addr, err = withPort.Addr(), nil
		}
		if err != nil || !p.Trusts(peer) {
			break
		}
		peer = addr.Unmap().WithZone("")
	}
	return peer
}
