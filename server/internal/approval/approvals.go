package approval

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// A session has at most maxPending approvals. After that many it may raise
	// one each promptGap, however fast they are answered.
	maxPending = 20
	promptGap  = 10 * time.Second

	approvalLifetime = time.Hour
	onceLifetime     = 10 * time.Minute
	sessionLifetime  = 24 * time.Hour
)

// approval is guarded by the gate's lock.
type approval struct {
	store.Approval
	count, waiting int
	// once is an answer for the requests that are waiting, and no others.
	once protocol.Verdict
	// from is where that answer came from.
	from string
	// settled is closed when it leaves the queue.
	settled chan struct{}
}

// Asked is the reason in the receipt of a new approval.
const Asked = "no rule allows it outright, so the user is asked"

// maxShown bounds a subject in a receipt or the log. A tool's command has a receipt of its own.
const maxShown = 2000

// Mask has hide take the secrets out of a kind's subjects, for receipts and the log. The user
// who is asked still sees all. It is called under the gate's lock.
func (g *Gate) Mask(kind string, hide func(user, subject string) string) { g.masks.Store(kind, hide) }

func (g *Gate) shown(kind, user, subject string) string {
	found, _ := g.masks.Load(kind)
	if hide, ok := found.(func(user, subject string) string); ok {
		subject = hide(user, subject)
	}
	return protocol.Clip(subject, maxShown)
}

func (g *Gate) receiptOf(a *approval, verdict, reason string) protocol.Receipt {
	return protocol.Receipt{
		User: a.User, Session: a.Session, Action: "approval", Verdict: verdict, Reason: reason,
		Detail: map[string]string{"approval": a.ID, a.Kind: g.shown(a.Kind, a.User, a.Subject)},
	}
}

// enqueue joins a request to its approval, which it raises if there is none. It needs g.mu.
func (g *Gate) enqueue(req Request) (*approval, *Refusal) {
	for _, a := range g.pending {
		if a.Session == req.Session && !g.expired(a.ExpiresAt) && a.Kind == req.Kind && a.Subject == req.Subject {
			a.count++
			a.waiting++
			return a, nil
		}
	}
	return g.raise(ids.New(), req)
}

// raise adds an approval, within the session's limits. It needs g.mu.
func (g *Gate) raise(id string, req Request) (*approval, *Refusal) {
	open := 0
	for _, a := range g.pending {
		if a.Session == req.Session && !g.expired(a.ExpiresAt) {
			open++
		}
	}
	if g.prompts[req.Session] == nil {
		g.prompts[req.Session] = rate.NewLimiter(rate.Every(promptGap), maxPending)
	}
	now := g.Now().UTC().Truncate(time.Millisecond)
	if open >= maxPending || !g.prompts[req.Session].AllowN(now, 1) {
		return nil, &Refusal{Verdict: protocol.VerdictDeny, Reason: "no rule allows it outright, and the session has asked the user for too much already"}
	}
	a := &approval{count: 1, waiting: 1, settled: make(chan struct{}), Approval: store.Approval{
		ID: id, Kind: req.Kind, Subject: req.Subject, User: req.Project.User, Project: req.Project.ID, Session: req.Session,
		CreatedAt: now, ExpiresAt: now.Add(approvalLifetime),
	}}
	if err := g.Store.AddApproval(context.Background(), a.Approval); err != nil {
		return nil, g.failed(err)
	}
	g.pending = append(g.pending, a)
	g.Receipts.Note(g.receiptOf(a, audit.Event, Asked))
	g.Log.Warn(`a sandbox is asking: answer in the IDE, or with "carrel approvals"`, a.Kind, g.shown(a.Kind, a.User, a.Subject), "approval", a.ID, "project", req.Project.Name)
	g.announce()
	return a, nil
}

// Approvals returns what waits for a user, oldest first.
func (g *Gate) Approvals(user string) []protocol.Approval {
	g.mu.Lock()
	defer g.mu.Unlock()
	list := []protocol.Approval{}
	for _, a := range g.pending {
		if a.User == user && !g.expired(a.ExpiresAt) {
			list = append(list, protocol.Approval{
				ID: a.ID, Session: a.Session, Project: a.Project, Kind: a.Kind, Subject: a.Subject,
				Count: a.count, CreatedAt: a.CreatedAt, ExpiresAt: a.ExpiresAt,
			})
		}
	}
	return list
}

// NoApproval is the error for an id that does not wait for the user.
func NoApproval(id string) error {
	return protocol.Errorf(protocol.CodeNotFound, `you have no approval %.64q; it may have been answered, or have expired: see "carrel approvals ls"`, id)
}

// Answer settles one of a user's approvals. The caller has seen to it that the
// answer comes from that user, and from no sandbox.
func (g *Gate) Answer(user, id string, answer protocol.Answer, from string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(g.pending, func(a *approval) bool { return a.ID == id && a.User == user && !g.expired(a.ExpiresAt) })
	if i < 0 {
		return NoApproval(id)
	}
	a, allow := g.pending[i], answer.Verdict == protocol.VerdictAllow
	scope := cmp.Or(answer.Scope, map[bool]protocol.Scope{true: protocol.ScopeOnce, false: protocol.ScopeSession}[allow])
	if a.Kind == protocol.AskTool {
		if allow && scope != protocol.ScopeOnce {
			return protocol.Errorf(protocol.CodeInvalid, "a tool's call is allowed only once: anything wider takes a rule in the operator's policy")
		}
		scope = protocol.ScopeOnce
	}
	subject := a.Subject
	if widen := g.Kinds[a.Kind].Widen; widen != nil && !allow {
		scope = protocol.ScopeOnce
	} else if widen != nil && scope == protocol.ScopeProject {
		return protocol.Errorf(protocol.CodeInvalid, "this is allowed once or for the session: anything wider takes the operator's settings")
	} else if widen != nil && scope == protocol.ScopeSession {
		subject = widen(subject)
	}
	receipt := g.receiptOf(a, string(answer.Verdict), "the user answered")
	receipt.Detail["scope"], receipt.Detail["from"] = string(scope), from

	rule := store.Rule{ID: ids.New(), Kind: a.Kind, Subject: subject, User: user, Project: a.Project, Allow: allow}
	switch {
	case scope == protocol.ScopeProject:
	case scope == protocol.ScopeSession:
		rule.Session, rule.ExpiresAt = a.Session, g.Now().UTC().Add(sessionLifetime).Truncate(time.Second)
	case allow && a.waiting == 0:
		rule.Session, rule.ExpiresAt, rule.Once = a.Session, g.Now().UTC().Add(onceLifetime).Truncate(time.Second), true
	default:
		err := g.Receipts.Record(receipt)
		if err == nil {
			err = g.apply([]string{id})
		}
		if err == nil {
			a.once, a.from = answer.Verdict, from
		}
		return err
	}
	return g.add(rule, receipt)
}
