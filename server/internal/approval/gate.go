// Package approval decides what a sandbox may do beyond itself. The Gate holds a policy that denies by
// default, and the requests that wait for a user's answer. Each decision goes into the audit log.
package approval

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// sweepInterval is the time between looks for what has expired.
const sweepInterval = 10 * time.Second

// Request is one thing that a sandbox wants.
type Request struct {
	identity.Caller
	// Subject is canonical, and fit to show.
	Kind, Subject string
}

// Kind is one family of requests.
type Kind struct {
	// Action names its receipts.
	Action string
	// Parse returns a rule's subject in canonical form.
	Parse func(text string) (string, error)
	// Covers compares the subjects of a rule and a request.
	Covers func(rule, request string) bool
	// Bars does so for a rule that denies, if such a one reaches further.
	Bars func(rule, request string) bool
	// Widen is set for a kind whose requests are all different. It returns the subject of the
	// rule that allows a request's like for a session. Every other answer is for once.
	Widen func(request string) string
}

// Applies reports whether a rule, which allows or denies, is about a request.
func (k Kind) Applies(rule string, allow bool, request string) bool {
	if !allow && k.Bars != nil {
		return k.Bars(rule, request)
	}
	return k.Covers(rule, request)
}

// PolicyStore is where rules and approvals are kept.
type PolicyStore interface {
	Rules(ctx context.Context) ([]store.Rule, error)
	Approvals(ctx context.Context) ([]store.Approval, error)
	AddApproval(ctx context.Context, a store.Approval) error
	ChangeRules(ctx context.Context, remove []string, add ...store.Rule) error
}

// Options are a Gate's settings and collaborators.
type Options struct {
	Store    PolicyStore
	Receipts *audit.Log
	Kinds    map[string]Kind
	// Wait is how long a request waits for its user.
	Wait time.Duration
	Log  *slog.Logger
	Now  func() time.Time
}

// Gate is the policy and the queue of approvals. Its refusals are *protocol.Error.
type Gate struct {
	Options

	// masks holds what Mask was given, by kind.
	masks sync.Map

	mu      sync.Mutex
	fixed   map[string][]Rule // By origin.
	stored  []Rule
	pending []*approval
	grants  map[*Grant]struct{}
	// prompts holds, by session, the allowance of new approvals.
	prompts map[string]*rate.Limiter
	changed chan struct{} // Closed and replaced when rules or approvals come or go.
}

// New loads the rules and approvals.
func New(ctx context.Context, opts Options) (*Gate, error) {
	g := &Gate{Options: opts, fixed: map[string][]Rule{}, grants: map[*Grant]struct{}{}, prompts: map[string]*rate.Limiter{}, changed: make(chan struct{})}
	return g, g.Reload(ctx)
}

// Reload takes in what the store has dropped, along with a session or a project.
func (g *Gate) Reload(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	rules, err := g.Store.Rules(ctx)
	if err != nil {
		return err
	}
	approvals, err := g.Store.Approvals(ctx)
	if err != nil {
		return err
	}
	g.stored = nil
	for _, rule := range rules {
		g.stored = append(g.stored, fromStore(rule))
	}
	known := g.pending
	g.pending = nil
	for _, record := range approvals {
		a := &approval{Approval: record, count: 1, settled: make(chan struct{})}
		if i := slices.IndexFunc(known, func(old *approval) bool { return old.ID == record.ID }); i >= 0 {
			a = known[i]
		}
		g.pending = append(g.pending, a)
	}
	for _, a := range known {
		if !slices.Contains(g.pending, a) {
			close(a.settled)
		}
	}
	g.announce()
	return nil
}

// Changed returns a channel that is closed when a rule or an approval next comes or goes.
func (g *Gate) Changed() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.changed
}

// announce also ends each grant that has lost its ground. It needs g.mu.
func (g *Gate) announce() {
	for grant := range g.grants {
		now := g.judge(grant.request, false)
		lost := func(extra string) bool { return !slices.Contains(now.Extras, extra) }
		if now.Verdict == protocol.VerdictDeny || now.Verdict == protocol.VerdictAsk && !grant.once || slices.ContainsFunc(grant.Extras, lost) {
			grant.end(ErrRevoked)
		}
	}
	close(g.changed)
	g.changed = make(chan struct{})
}

// Run drops what expires, until ctx ends.
func (g *Gate) Run(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			g.Sweep()
		case <-ctx.Done():
			return
		}
	}
}

// Sweep drops what has expired. That has no force even before it is dropped.
func (g *Gate) Sweep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	var gone []string
	for _, rule := range g.stored {
		if g.expired(rule.ExpiresAt) {
			gone = append(gone, rule.ID)
		}
	}
	for _, a := range g.pending {
		if g.expired(a.ExpiresAt) {
			gone = append(gone, a.ID)
			g.Receipts.Note(g.receiptOf(a, audit.Deny, "nobody answered in time"))
		}
	}
	maps.DeleteFunc(g.prompts, func(_ string, l *rate.Limiter) bool { return l.TokensAt(g.Now()) >= maxPending })
	if len(gone) > 0 {
		if err := g.apply(gone); err != nil {
			g.Log.Error("dropping expired rules and approvals", "error", err)
		}
	}
}

func (g *Gate) expired(at time.Time) bool { return !at.IsZero() && !g.Now().Before(at) }

// apply removes rules and approvals by id and adds rules, on disk and then here.
// It needs g.mu.
func (g *Gate) apply(remove []string, add ...store.Rule) error {
	// Not the caller's context: hanging up must not leave the two apart.
	if err := g.Store.ChangeRules(context.Background(), remove, add...); err != nil {
		return err
	}
	g.stored = slices.DeleteFunc(g.stored, func(rule Rule) bool { return slices.Contains(remove, rule.ID) })
	for _, rule := range add {
		g.stored = append(g.stored, fromStore(rule))
	}
	g.pending = slices.DeleteFunc(g.pending, func(a *approval) bool {
		gone := slices.Contains(remove, a.ID)
		if gone {
			close(a.settled)
		}
		return gone
	})
	g.announce()
	return nil
}
