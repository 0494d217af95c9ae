// Package hostname parses host names and host patterns into one canonical form, and matches them.
package hostname

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/publicsuffix"
)

const maxName = 253

var (
	label = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9_-]{0,61}[A-Za-z0-9_])?$`)
	// number matches a last label that makes some resolvers read the name as an IP address.
	number = regexp.MustCompile(`^(\d+|0x[0-9a-f]*)$`)
)

// Canonical returns a name in lower case with no final dot. It refuses an
// address, and anything but letters, digits, hyphens and underscores.
func Canonical(text string) (string, error) {
	name := strings.TrimSuffix(text, ".")
	if len(name) > maxName {
		return "", fmt.Errorf("a host name has at most %d characters", maxName)
	}
	labels := strings.Split(name, ".")
	for _, part := range labels {
		if !label.MatchString(part) {
			return "", fmt.Errorf("%.80q is not a host name: write one like example.com, and an international one in its xn-- form", text)
		}
	}
	if number.MatchString(strings.ToLower(labels[len(labels)-1])) {
		return "", fmt.Errorf("%.80q is an address, and a sandbox reaches hosts only by name", text)
	}
	return strings.ToLower(name), nil
}

// Pattern matches one host, or all the hosts under a domain.
type Pattern struct {
	Name string
	// Wildcard covers the names under Name, at any depth, and not Name.
	Wildcard bool
	// Port is 0 for both 80 and 443.
	Port int
}

var schemePorts = map[string]int{"http": 80, "https": 443, "ssh": 22}

// Parse reads [*.]NAME[:PORT], or a URL with no path.
func Parse(text string) (p Pattern, err error) {
	text = strings.TrimSpace(text)
	if scheme, rest, ok := strings.Cut(text, "://"); ok && schemePorts[strings.ToLower(scheme)] != 0 {
		text, p.Port = strings.TrimSuffix(rest, "/"), schemePorts[strings.ToLower(scheme)]
	}
	if strings.Contains(text, "@") {
		return p, errors.New("name the host alone, with no user or password")
	}
	if strings.ContainsAny(text, "/?#") {
		return p, errors.New("name the host alone, with no path")
	}
	name, digits, hasPort := strings.Cut(text, ":")
	if hasPort {
		port, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || port == 0 {
			return p, fmt.Errorf("%.80q is not a host name with a port from 1 to 65535", text)
		}
		p.Port = int(port)
	}
	name, p.Wildcard = strings.CutPrefix(name, "*.")
	if strings.Contains(name, "*") {
		return p, errors.New(`a wildcard is allowed only at the start of a domain, as in "*.example.com"`)
	}
	if p.Name, err = Canonical(name); err != nil {
		return p, err
	}
	if suffix, public := publicsuffix.PublicSuffix(p.Name); p.Wildcard && public && suffix == p.Name {
		return p, fmt.Errorf(`"*.%s" would cover domains that anyone can register: name one of them`, p.Name)
	}
	return p, nil
}

// Local reports whether the name is localhost or under it. In a sandbox such a name means the sandbox itself.
func (p Pattern) Local() bool { return strings.HasSuffix("."+p.Name, ".localhost") }

// Host is the pattern without its port.
func (p Pattern) Host() string {
	if p.Wildcard {
		return "*." + p.Name
	}
	return p.Name
}

func (p Pattern) String() string {
	if p.Port == 0 {
		return p.Host()
	}
	return p.Host() + ":" + strconv.Itoa(p.Port)
}

// Covers reports whether a canonical pattern covers a canonical NAME:PORT.
func Covers(pattern, target string) bool {
	host, port, hasPort := strings.Cut(pattern, ":")
	name, asked, _ := strings.Cut(target, ":")
	if hasPort && asked != port || !hasPort && asked != "80" && asked != "443" {
		return false
	}
	suffix, wildcard := strings.CutPrefix(host, "*")
	return name == host || wildcard && strings.HasSuffix(name, suffix)
}

// CoversForDeny is Covers for the pattern of a deny rule, in which no port means every port.
func CoversForDeny(pattern, target string) bool {
	if !strings.Contains(pattern, ":") {
		name, _, _ := strings.Cut(target, ":")
		target = name + ":443"
	}
	return Covers(pattern, target)
}
