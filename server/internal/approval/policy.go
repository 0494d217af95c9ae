package approval

import (
	"cmp"
	"maps"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxRules bounds the stored rules of one user, and those for everyone.
const maxRules = 2000

// Rule is a rule, and where it came from. One from the settings has no ID, and
// may name its project by path.
type Rule struct {
	store.Rule
	Origin string
}

func fromStore(rule store.Rule) Rule {
	if rule.User == "" {
		return Rule{rule, "operator"}
	}
	return Rule{rule, "user"}
}

// Reaches reports whether the rule is for this sandbox.
func (r Rule) Reaches(who identity.Caller) bool {
	return slices.Contains([]string{"", who.Project.User}, r.User) && slices.Contains([]string{"", who.Session}, r.Session) &&
		slices.Contains([]string{"", who.Project.ID, who.Project.Workspace.Location()}, r.Project)
}

// Decision is what the rules say of a request.
type Decision struct {
	Verdict protocol.Verdict
	Reason  string
	// Extras are those of the rules that allow it.
	Extras []string
	// spends is the id of a rule for one use, if no other allows it.
	spends string
}

// Fix replaces the rules of an origin that is not stored, such as a preset.
func (g *Gate) Fix(origin string, rules []store.Rule) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fixed[origin] = nil
	for _, rule := range rules {
		g.fixed[origin] = append(g.fixed[origin], Rule{rule, origin})
	}
	g.announce()
}

// each yields the rules that are in force. It needs g.mu.
func (g *Gate) each(yield func(Rule) bool) {
	for _, origin := range append(slices.Sorted(maps.Keys(g.fixed)), "") {
		rules := g.fixed[origin]
		if origin == "" {
			rules = g.stored
		}
		for _, rule := range rules {
			if !g.expired(rule.ExpiresAt) && !yield(rule) {
				return
			}
		}
	}
}

// Rules returns a user's own rules and those for everyone.
func (g *Gate) Rules(user string) (rules []Rule) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for rule := range g.each {
		if rule.User == "" || rule.User == user {
			rules = append(rules, rule)
		}
	}
	return rules
}

// Judge says what the rules make of a request. It asks nobody, and records nothing.
func (g *Gate) Judge(req Request) Decision {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.judge(req, true)
}

// judge needs g.mu.
func (g *Gate) judge(req Request, withOnce bool) Decision {
	kind, known := g.Kinds[req.Kind]
	if !known {
		return Decision{Verdict: protocol.VerdictDeny, Reason: "nothing of its kind can be allowed"}
	}
	d := Decision{Verdict: protocol.VerdictAsk, Reason: "no rule covers it"}
	for rule := range g.each {
		if rule.Kind != req.Kind || rule.Once && !withOnce || !rule.Reaches(req.Caller) || !kind.Applies(rule.Subject, rule.Allow, req.Subject) {
			continue
		}
		if !rule.Allow {
			return Decision{Verdict: protocol.VerdictDeny, Reason: "denied by " + rule.inWords()}
		}
		if d.Verdict == protocol.VerdictAsk || d.spends != "" && !rule.Once {
			if d.Verdict, d.Reason, d.spends = protocol.VerdictAllow, "allowed by "+rule.inWords(), ""; rule.Once {
				d.Reason, d.spends = allowedOnce, rule.ID
			}
		}
		if rule.Extra != "" {
			d.Extras = append(d.Extras, rule.Extra)
		}
	}
	return d
}

func (r Rule) inWords() string { return "the rule for " + r.Subject + " (" + r.Origin + ")" }

// AddRule stores a rule, in place of any with the same subject and reach. It
// settles the approvals that it covers. The receipt says who asked.
func (g *Gate) AddRule(rule store.Rule, receipt protocol.Receipt) (Rule, error) {
	kind, known := g.Kinds[rule.Kind]
	if !known {
		return Rule{}, protocol.Errorf(protocol.CodeInvalid, "there are no rules of the kind %.64q", rule.Kind)
	}
	var err error
	if rule.Subject, err = kind.Parse(rule.Subject); err != nil {
		return Rule{}, protocol.Errorf(protocol.CodeInvalid, "%v", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	rule.ID = ids.New()
	return fromStore(rule), g.add(rule, receipt)
}

// add needs g.mu.
func (g *Gate) add(rule store.Rule, receipt protocol.Receipt) error {
	covers := func(kind, user, project, session, subject string) bool {
		who := identity.Caller{Project: store.Project{ID: project, User: user}, Session: session}
		return kind == rule.Kind && fromStore(rule).Reaches(who) && g.Kinds[kind].Applies(rule.Subject, rule.Allow, subject)
	}
	var replaced []string
	count := 0
	for _, old := range g.stored {
		same := old.Kind == rule.Kind && old.Subject == rule.Subject && old.User == rule.User && old.Project == rule.Project && old.Session == rule.Session
		// A user who allows a host has thought better of denying it at a prompt.
		overruled := rule.Allow && old.User == rule.User && old.Session != "" && covers(old.Kind, old.User, old.Project, old.Session, old.Subject)
		if same || overruled {
			replaced = append(replaced, old.ID)
		} else if old.User == rule.User {
			count++
		}
	}
	if count >= maxRules {
		return protocol.Errorf(protocol.CodeLimit, `there are %d rules, which is the limit: remove some with "carrel egress rm"`, maxRules)
	}
	for _, a := range g.pending {
		if covers(a.Kind, a.User, a.Project, a.Session, a.Subject) {
			replaced = append(replaced, a.ID)
		}
	}
	if err := g.Receipts.Record(g.about(receipt, rule)); err != nil {
		return err
	}
	return g.apply(replaced, rule)
}

// about adds a rule to the detail of a receipt.
func (g *Gate) about(receipt protocol.Receipt, rule store.Rule) protocol.Receipt {
	detail := map[string]string{
		rule.Kind: g.shown(rule.Kind, rule.User, rule.Subject), "rule": rule.ID, "effect": map[bool]string{true: audit.Allow, false: audit.Deny}[rule.Allow],
		"for": cmp.Or(rule.Session, rule.Project, rule.User, "everyone"),
	}
	if maps.Copy(detail, receipt.Detail); rule.Extra != "" {
		detail["extra"] = rule.Extra
	}
	receipt.Detail = detail
	return receipt
}

// RemoveRule removes a stored rule that one of the owners has, where "" is the
// owner of those for everyone. What only it allowed ends.
func (g *Gate) RemoveRule(id string, owners []string, receipt protocol.Receipt) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(g.stored, func(rule Rule) bool { return rule.ID == id && slices.Contains(owners, rule.User) })
	if i < 0 {
		return protocol.Errorf(protocol.CodeNotFound, `you have no rule %.64q: see "carrel egress ls"`, id)
	}
	// Removing a denial grants something. Removing an allowance must never be held up.
	if rule := g.stored[i].Rule; rule.Allow {
		g.Receipts.Note(g.about(receipt, rule))
	} else if err := g.Receipts.Record(g.about(receipt, rule)); err != nil {
		return err
	}
	return g.apply([]string{id})
}
