package egress

import (
	"net/netip"
	"slices"
)

// class is how far an address is from being anyone's on the internet.
type class int

const (
	public class = iota
	// private is a company's network, or this machine. The operator's rule may allow it.
	private
	// forbidden is the link, a cloud's metadata, or no host at all.
	forbidden
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

var (
	forbiddenRanges = prefixes(
		"0.0.0.0/8", "169.254.0.0/16", "192.0.0.0/24", "192.88.99.0/24", "224.0.0.0/3",
		"100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32", "fd20:ce::/32", // Alibaba, Azure, AWS and Google
		"2001::/23", // Teredo, whose IPv4 address is not the one that is reached, and its neighbours
	)
	privateRanges = prefixes("10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "::1/128", "fc00::/7")
	// Of the rest of IPv6, only this is assigned to hosts.
	globalIPv6 = netip.MustParsePrefix("2000::/3")

	nat64, sixToFour = netip.MustParsePrefix("64:ff9b::/96"), netip.MustParsePrefix("2002::/16")
)

// classify judges an IPv6 address that stands for an IPv4 one as that one.
func classify(addr netip.Addr) class {
	addr = addr.Unmap()
	within := func(p netip.Prefix) bool { return p.Contains(addr) }
	switch bytes := addr.As16(); {
	case !addr.IsValid() || addr.Zone() != "" || slices.ContainsFunc(forbiddenRanges, within):
		return forbidden
	case within(nat64):
		return classify(netip.AddrFrom4([4]byte(bytes[12:])))
	case within(sixToFour):
		return classify(netip.AddrFrom4([4]byte(bytes[2:])))
	case slices.ContainsFunc(privateRanges, within):
		return private
	case addr.Is6() && !within(globalIPv6):
		return forbidden
	case bytes[8]&^2 == 0 && [3]byte(bytes[9:]) == [3]byte{0, 0x5e, 0xfe}: // ISATAP
		return classify(netip.AddrFrom4([4]byte(bytes[12:])))
	}
	return public
}
