package alert

import (
	"context"
	"strconv"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

// ProxyInterval is the default interval at which the socket proxy is polled.
const ProxyInterval = 3 * time.Second

// Refusals is what the socket proxy has refused since it started.
type Refusals struct {
	Count int64
	// At and Reason describe the last refusal.
	At     time.Time
	Reason string
}

// WatchProxy polls the socket proxy and records its refusals as receipts, until ctx ends. The proxy has no network
// to report over, and the process that it refuses may not be the server.
func (s *Service) WatchProxy(
	ctx context.Context, interval time.Duration, poll func(context.Context) (Refusals, error), record func(protocol.Receipt),
) {
	var seen Refusals
	// Refusals that were reported before this server started are not reported again.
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
		now, err := poll(ctx)
		if err != nil {
			continue
		}
		if now.Count > 0 && !now.At.Equal(seen.At) && (seen.Count > 0 || now.At.After(seen.At)) {
			record(protocol.Receipt{
				Action: "proxy", Verdict: audit.Deny, Reason: "the socket proxy refused a request",
				Detail: map[string]string{"last": now.Reason, "total": strconv.FormatInt(now.Count, 10)},
			})
		}
		seen = now
	}
}
