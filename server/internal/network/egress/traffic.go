package egress

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// maxFlows bounds the hosts that are listed for a session.
const maxFlows = 500

// traffic is one session's flows.
type traffic struct {
	mu       sync.Mutex
	byTarget map[string]*flow
}

// flow holds a session's counters and latest verdict for one host and port.
type flow struct {
	sent, received atomic.Int64
	// Guarded by traffic.mu.
	protocol.Traffic
}

// begin counts a connection, until end is called.
func (t *traffic) begin(host string, port uint16, now time.Time) (f *flow, end func()) {
	target := subject(host, port)
	t.mu.Lock()
	defer t.mu.Unlock()
	f = t.byTarget[target]
	if f == nil {
		t.evictIfFull()
		f = &flow{Traffic: protocol.Traffic{Host: host, Port: int(port)}}
		t.byTarget[target] = f
	}
	f.Connections, f.Open, f.At = f.Connections+1, f.Open+1, now.UTC().Truncate(time.Millisecond)
	return f, func() { t.update(func() { f.Open-- }) }
}

// evictIfFull removes one flow from a full list. It prefers closed flows, and then flows that sent nothing, so
// that a flood of refusals cannot push out real traffic. The caller must hold t.mu.
func (t *traffic) evictIfFull() {
	if len(t.byTarget) < maxFlows {
		return
	}
	delete(t.byTarget, slices.MinFunc(slices.Collect(maps.Keys(t.byTarget)), func(x, y string) int {
		a, b := t.byTarget[x], t.byTarget[y]
		return cmp.Or(
			cmp.Compare(min(a.Open, 1), min(b.Open, 1)),
			cmp.Compare(min(a.sent.Load(), 1), min(b.sent.Load(), 1)),
			a.At.Compare(b.At),
		)
	}))
}

func (t *traffic) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func (t *traffic) list() []protocol.Traffic {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []protocol.Traffic{}
	for _, f := range t.byTarget {
		f.Sent, f.Received = f.sent.Load(), f.received.Load()
		if f.Verdict != "" {
			list = append(list, f.Traffic)
		}
	}
	slices.SortFunc(list, func(a, b protocol.Traffic) int {
		return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.Host, b.Host), a.Port-b.Port)
	})
	return list
}
