package preview

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// site spells the origins of the IDE and its previews, as one browser sees them.
type site struct {
	scheme  string
	ideHost string
	// domain has the previews' hosts under it. It is empty if there is none.
	domain string
	// port is empty, or starts with a colon.
	port string
}

var errNoDomain = protocol.Errorf(protocol.CodeUnavailable,
	"previews need host names of their own, and none can be made under this server's address: "+
		"the operator must set preview.domain to a domain with wildcard DNS and a wildcard certificate")

func newSite(ide *url.URL, domain string) site {
	s := site{scheme: ide.Scheme, domain: domain}
	s.ideHost, s.port = splitPort(ide.Host)
	if _, err := netip.ParseAddr(ide.Hostname()); domain == "" && err != nil && strings.Contains(s.ideHost, ".") {
		s.domain = s.ideHost
	}
	return s
}

// splitPort leaves the colon on the port. What is not a port stays on the host.
func splitPort(host string) (name, port string) {
	if colon := strings.LastIndexByte(host, ':'); colon >= 0 {
		if _, err := strconv.ParseUint(host[colon+1:], 10, 16); err == nil {
			return host[:colon], host[colon:]
		}
	}
	return host, ""
}

// seenFrom takes the port from a request's Host where the site is on loopback,
// so that an SSH tunnel works.
func (s site) seenFrom(host string) site {
	if _, port := splitPort(host); s.scheme == "http" && port != "" {
		s.port = strings.TrimSuffix(port, ":80")
	}
	return s
}

func (s site) ide() string { return s.scheme + "://" + s.ideHost + s.port }

func (s site) origin(session string, port int) string {
	return s.scheme + "://" + strconv.Itoa(port) + "-" + session + "." + s.domain + s.port
}

// anyOrigin matches every preview, as a source in a Content-Security-Policy.
func (s site) anyOrigin() string { return s.scheme + "://*." + s.domain + s.port }

// parseHost reads PORT-ID.domain. A preview has one spelling, but for case and
// the scheme's usual port.
func (s site) parseHost(host string) (session string, port int, ok bool) {
	name, listen := splitPort(strings.ToLower(host))
	if s.scheme == "https" && listen == ":443" || s.scheme == "http" && listen == ":80" {
		listen = ""
	}
	label, domain, _ := strings.Cut(name, ".")
	digits, session, _ := strings.Cut(label, "-")
	if s.domain == "" || domain != s.domain || listen != s.port || !isID(session) {
		return "", 0, false
	}
	port, err := strconv.Atoi(digits)
	return session, port, err == nil && strconv.Itoa(port) == digits
}

// parseURL reads a preview's origin, or an address on one.
func (s site) parseURL(address string) (session string, port int, ok bool) {
	rest, ok := strings.CutPrefix(address, s.scheme+"://")
	if !ok {
		return "", 0, false
	}
	host, _ := splitAuthority(rest)
	return s.parseHost(host)
}

// splitAuthority cuts what follows "//" where a browser would.
func splitAuthority(address string) (authority, rest string) {
	if end := strings.IndexAny(address, `/\?#`); end >= 0 {
		return address[:end], address[end:]
	}
	return address, ""
}

func isID(s string) bool {
	return len(s) == 16 && !strings.ContainsFunc(s, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
}

// localHost is a port as the app knows it.
func localHost(port int) string { return "localhost:" + strconv.Itoa(port) }

// parseLocal reads an address on the sandbox's loopback, as an app writes one.
func parseLocal(address string) (port int, rest string, ok bool) {
	scheme, address, found := strings.Cut(address, "//")
	if scheme = strings.ToLower(scheme); !found || scheme != "" && scheme != "http:" && scheme != "https:" {
		return 0, "", false
	}
	authority, rest := splitAuthority(address)
	switch name, digits := splitPort(strings.ToLower(authority)); name {
	case "localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]":
		port, err := strconv.Atoi(strings.TrimPrefix(digits, ":"))
		return port, rest, err == nil
	}
	return 0, "", false
}
