// Package preview serves a sandbox's ports to the browser, each on an origin of
// its own.
package preview

import (
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// reserved are the ports of services that are never web previews.
var reserved = map[int]string{
	22: "SSH", 25: "SMTP", 80: "HTTP", 443: "HTTPS", 3306: "MySQL", 5432: "PostgreSQL", 6379: "Redis", 27017: "MongoDB",
}

// Rules says what can be previewed. The zero value allows nothing.
type Rules struct{ MinPort, MaxPort int }

// Check returns a *protocol.Error that says why a target is refused.
func (r Rules) Check(host string, port int) error {
	switch {
	case host != "127.0.0.1" && !strings.EqualFold(host, "localhost"):
		return protocol.Errorf(protocol.CodeForbidden,
			"the host %.64q cannot be previewed: only 127.0.0.1 or localhost can, which mean the sandbox itself", host)
	case reserved[port] != "":
		return protocol.Errorf(protocol.CodeForbidden, "port %d is reserved for %s, and is never previewed", port, reserved[port])
	case port < max(r.MinPort, 1) || port > r.MaxPort:
		return protocol.Errorf(protocol.CodeForbidden,
			"port %d is outside %d to %d: use a port in that range, or ask the operator to widen the range", port, r.MinPort, r.MaxPort)
	}
	return nil
}

// Judge returns the ports with the rules' verdict on each. It keeps only the numbers from the guest's report.
func (r Rules) Judge(listening []protocol.Port) []protocol.Port {
	judged := make([]protocol.Port, len(listening))
	for i, p := range listening {
		judged[i].Port = p.Port
		if err := r.Check("localhost", p.Port); err != nil {
			judged[i].Refusal = err.Error()
		}
	}
	return judged
}
