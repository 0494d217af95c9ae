package alert

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

// memory holds receipts, newest first.
type memory []protocol.Receipt

func (m *memory) TryRecord(r protocol.Receipt) { *m = slices.Insert(*m, 0, r) }

func (m *memory) Search(context.Context, audit.Query) ([]protocol.Receipt, error) { return *m, nil }

type fixture struct {
	*Service
	clock time.Time
}

func open(t *testing.T, log *memory) *fixture {
	f := &fixture{clock: time.Now()}
	var err error
	if f.Service, err = Open(t.Context(), log, slog.New(slog.DiscardHandler), func() time.Time { return f.clock }); err != nil {
		t.Fatal(err)
	}
	return f
}

func everyone(string) bool { return true }

// raise observes r n times, and returns all that is then listed.
func (f *fixture) raise(n int, r protocol.Receipt) []protocol.Alert {
	for range n {
		f.Observe(r)
	}
	return f.List(everyone)
}

var refusal = protocol.Receipt{Action: "proxy", Verdict: audit.Deny, Reason: "why"}

func TestEachBurstRaisesOneAlert(t *testing.T) {
	for _, c := range []struct {
		kind            protocol.AlertKind
		count           int
		window          time.Duration
		action, forUser string
		detail          map[string]string
	}{
		{protocol.AlertProxyRefusal, 1, time.Minute, "proxy", "", nil},
		{protocol.AlertFailedLogins, 10, 5 * time.Minute, "login", "", nil},
		{protocol.AlertFailedLogins, 10, 5 * time.Minute, "http", "", map[string]string{"credential": audit.Invalid}},
		{protocol.AlertDeniedHosts, 20, time.Minute, "egress", "alice", nil},
		{protocol.AlertLimits, 10, 5 * time.Minute, "limit", "alice", nil},
		{protocol.AlertLimits, 10, 5 * time.Minute, "container.oom", "alice", nil},
		{protocol.AlertDiskReserve, 1, time.Minute, "disk.pause", "", map[string]string{"breach": string(protocol.BreachReserve)}},
	} {
		f := open(t, &memory{})
		r := protocol.Receipt{User: "alice", Session: "s", Action: c.action, Verdict: audit.Deny, Detail: c.detail}
		f.raise(c.count-1, r)
		f.clock = f.clock.Add(c.window)
		f.raise(c.count-1, r)
		f.clock = f.clock.Add(c.window - time.Second)
		early, first := f.List(everyone), f.raise(1, r)
		if len(early) != 0 || len(first) != 1 || first[0].Kind != c.kind || first[0].User != c.forUser ||
			(first[0].Session == "") != (c.forUser == "") {
			t.Fatalf("%s: got %+v, and then %+v", c.action, early, first)
		}
		during := f.raise(100, r)
		f.clock = f.clock.Add(cooldown)
		if after := f.raise(c.count, r); len(during) != 1 || len(after) != 2 {
			t.Errorf("%s: %d while it is quiet, and %d after", c.action, len(during), len(after))
		}
	}
}

func TestOrdinaryActivityRaisesNothing(t *testing.T) {
	f := open(t, &memory{})
	f.raise(100, protocol.Receipt{Action: "login", Verdict: audit.Allow})
	f.raise(100, protocol.Receipt{Action: "egress", Verdict: audit.Allow})
	f.raise(19, protocol.Receipt{User: "alice", Action: "egress", Verdict: audit.Deny})
	if got := f.raise(19, protocol.Receipt{User: "bob", Action: "egress", Verdict: audit.Deny}); len(got) != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAlertsAreBoundedAndOutlastARestart(t *testing.T) {
	var log memory
	f := open(t, &log)
	for range maxWaiting + 10 {
		f.clock = f.clock.Add(cooldown)
		f.Observe(refusal)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	delivered := 0
	f.Run(ended, func(protocol.Alert) { delivered++ })
	before, after := f.List(everyone), open(t, &log).List(everyone)
	if delivered != maxWaiting || len(before) != keptPerUser || !slices.Equal(before, after) {
		t.Errorf("%d were delivered; before: %+v\nafter: %+v", delivered, before, after)
	}
}

func TestEachNewRefusalAtTheProxyIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, &memory{})
		f.Observe(refusal)
		old := Refusals{Count: 1, At: f.clock.Add(-time.Second), Reason: "before the restart"}
		next := Refusals{Count: 2, At: f.clock.Add(time.Second), Reason: "new"}
		replies := []Refusals{old, old, next, {Count: -1}, next, {}, {Count: 1, At: f.clock.Add(time.Minute), Reason: "a new proxy"}}
		ctx, cancel := context.WithCancel(t.Context())
		var got []string
		var watcher sync.WaitGroup
		watcher.Go(func() {
			f.WatchProxy(ctx, time.Second, func(context.Context) (reply Refusals, err error) {
				reply, replies = replies[0], replies[1:]
				if len(replies) == 0 {
					cancel()
				} else if reply.Count < 0 {
					return Refusals{}, io.EOF
				}
				return reply, nil
			}, func(r protocol.Receipt) { got = append(got, r.Detail["last"]) })
		})
		watcher.Wait()
		if !slices.Equal(got, []string{"new", "a new proxy"}) {
			t.Errorf("got %q", got)
		}
	})
}
