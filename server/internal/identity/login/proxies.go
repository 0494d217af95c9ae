package login

import (
	"net/netip"
	"slices"
	"strings"
)

// Proxies are the addresses whose word on a request is believed.
type Proxies []netip.Prefix

// Trusts reports whether addr is one of them.
func (p Proxies) Trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(addr.Unmap().WithZone("")) })
}

// Client returns who sent a request that came from peer with these X-Forwarded-For
// headers. Each proxy adds its own peer at the end, so the list is read backwards,
// and only for as long as a trusted proxy wrote it.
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
