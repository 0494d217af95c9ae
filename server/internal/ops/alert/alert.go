// Package alert watches the receipts for suspicious activity, and reports it to users and a webhook.
package alert

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// cooldown is the least time between two alerts of one kind for one user.
	cooldown = 15 * time.Minute
	// keptPerUser bounds the alerts that are listed. Older alerts remain in the receipts.
	keptPerUser = 20
	// startupScan is how many of the latest receipts are searched for alerts at startup.
	startupScan = 20_000
	// maxWaiting bounds the alerts that have yet to be recorded.
	maxWaiting = 256
	action     = "alert"
)

// Receipts is the audit log, where each alert is kept.
type Receipts interface {
	TryRecord(protocol.Receipt)
	Search(context.Context, audit.Query) ([]protocol.Receipt, error)
}

// Service turns bursts of receipts into alerts.
type Service struct {
	receipts Receipts
	log      *slog.Logger
	now      func() time.Time
	waiting  chan protocol.Alert

	mu     sync.Mutex
	bursts map[subject]*burst
	kept   map[string][]protocol.Alert // By user, newest first.
}

type subject struct {
	kind protocol.AlertKind
	user string
}

// burst is the recent events of one kind for one user.
type burst struct {
	times    []time.Time
	raisedAt time.Time
}

// Open returns a Service that has loaded the latest alerts from the receipts.
func Open(ctx context.Context, receipts Receipts, log *slog.Logger, now func() time.Time) (*Service, error) {
	s := &Service{
		receipts: receipts, log: log, now: now, waiting: make(chan protocol.Alert, maxWaiting),
		bursts: map[subject]*burst{}, kept: map[string][]protocol.Alert{},
	}
	last, err := receipts.Search(ctx, audit.Query{Limit: 1})
	if err == nil && len(last) > 0 {
		last, err = receipts.Search(ctx, audit.Query{Action: action, After: last[0].Seq - startupScan, Limit: startupScan})
	}
	if err != nil {
		// A damaged log is for "receipts verify" to report, and no reason not to serve.
		log.Error("earlier alerts cannot be read", "error", err)
		return s, ctx.Err()
	}
	for _, r := range slices.Backward(last) {
		count, _ := strconv.Atoi(r.Detail["count"])
		at, _ := time.Parse(time.RFC3339Nano, r.Detail["at"])
		s.remember(protocol.Alert{
			Kind: protocol.AlertKind(r.Detail["kind"]), At: at, User: r.User, Session: r.Session,
			Message: r.Reason, Count: count, Last: r.Detail["last"],
		})
	}
	return s, nil
}

// remember adds an alert to its user's list. The caller must hold s.mu, once the Service is shared.
func (s *Service) remember(a protocol.Alert) {
	older := s.kept[a.User]
	s.kept[a.User] = append([]protocol.Alert{a}, older[:min(len(older), keptPerUser-1)]...)
}

// Observe counts a receipt towards the alert rules. It never blocks.
func (s *Service) Observe(r protocol.Receipt) {
	i := slices.IndexFunc(rules, func(rule rule) bool { return rule.matches(r) })
	if i < 0 {
		return
	}
	rule, now := rules[i], s.now()
	key := subject{rule.kind, r.User}
	if rule.hostWide {
		key.user, r.Session = "", ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bursts[key] == nil {
		s.bursts[key] = &burst{}
	}
	b := s.bursts[key]
	b.times = append(slices.DeleteFunc(b.times, func(at time.Time) bool { return now.Sub(at) >= rule.window }), now)
	b.times = b.times[max(0, len(b.times)-rule.count):]
	if len(b.times) < rule.count || now.Sub(b.raisedAt) < cooldown {
		return
	}
	raised := protocol.Alert{
		Kind: rule.kind, At: now.UTC().Truncate(time.Millisecond), User: key.user, Session: r.Session,
		Message: rule.message, Count: rule.count, Last: protocol.Error{Message: cmp.Or(r.Detail[rule.detailKey], r.Reason)}.Fit().Message,
	}
	select {
	case s.waiting <- raised:
		b.times, b.raisedAt = nil, now
		s.remember(raised)
	default: // The next event tries again.
	}
}

// Run records each alert and hands it to deliver, which must not block, until ctx ends.
func (s *Service) Run(ctx context.Context, deliver func(protocol.Alert)) {
	for ctx.Err() == nil || len(s.waiting) > 0 {
		select {
		case a := <-s.waiting:
			s.log.Warn("alert", "kind", a.Kind, "user", a.User, "session", a.Session, "message", a.Message, "last", a.Last)
			deliver(a)
			s.receipts.TryRecord(protocol.Receipt{
				User: a.User, Session: a.Session, Action: action, Verdict: audit.Event, Reason: a.Message,
				Detail: map[string]string{
					"kind": string(a.Kind), "count": strconv.Itoa(a.Count), "last": a.Last, "at": a.At.Format(time.RFC3339Nano),
				},
			})
		case <-ctx.Done():
		}
	}
}

// List returns the latest alerts of each user for whom sees returns true, newest first. Alerts about the whole
// server have the user "".
func (s *Service) List(sees func(user string) bool) []protocol.Alert {
	s.mu.Lock()
	defer s.mu.Unlock()
	alerts := []protocol.Alert{}
	for user := range s.kept {
		if sees(user) {
			alerts = append(alerts, s.kept[user]...)
		}
	}
	slices.SortStableFunc(alerts, func(a, b protocol.Alert) int { return b.At.Compare(a.At) })
	return alerts
}
