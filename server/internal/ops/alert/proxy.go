package alert

import (
	"context"
	"strconv"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/protocol"
)

// ProxyInterval is the usual time between two looks at the socket proxy.
const ProxyInterval = 3 * time.Second

// WatchProxy turns the socket proxy's refusals into receipts, until ctx ends. The proxy
// has no network to report by, and may be refusing some other process than the server.
func (s *Service) WatchProxy(ctx context.Context, interval time.Duration, ask func(context.Context) (spec.Refusals, error), fold func(protocol.Receipt)) {
	var seen spec.Refusals
	// What was reported before this server started is not news.
	for _, a := range s.List(func(user string) bool { return user == "" }) {
		if a.Kind == protocol.AlertProxyRefusal && a.At.After(seen.At) {
			seen.At = a.At
		}
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		now, err := ask(ctx)
		if err != nil {
			continue
		}
		if now.Count > 0 && !now.At.Equal(seen.At) && (seen.Count > 0 || now.At.After(seen.At)) {
			fold(protocol.Receipt{Action: "proxy", Verdict: audit.Deny, Reason: "the socket proxy refused a request", Detail: map[string]string{
				"last": now.Reason, "total": strconv.FormatInt(now.Count, 10),
			}})
		}
		seen = now
	}
}
