package debug

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Kind is what the gate knows of protocol.AskDebug. A rule names an action, or one very request.
var Kind = approval.Kind{
	Action: "debug.gate",
	Parse: func(subject string) (string, error) {
		if subject != protocol.DebugOutside {
			return "", errors.New("the operator's settings have the debugger's rules")
		}
		return subject, nil
	},
	Covers: func(rule, request string) bool { return rule == request || rule == actionOf(request) },
	Widen:  actionOf,
}

func actionOf(subject string) string {
	action, _, _ := strings.Cut(subject, ":")
	return action
}

// fixRules allows by default: an agent that has the full tier can already run any command.
func (s *Service) fixRules() {
	var rules []store.Rule
	for _, action := range protocol.DebugActions {
		if !slices.Contains(s.Settings.Ask, action) {
			rules = append(rules, store.Rule{Kind: protocol.AskDebug, Subject: action, Allow: !slices.Contains(s.Settings.Deny, action)})
		}
	}
	s.Gate.SetRules("debug settings", rules)
}

// driverOf says in the debugger's terms who a caller is. A caller of unknown origin is an outsider.
func driverOf(by identity.Caller) protocol.Debugger {
	switch by.Origin {
	case identity.FromAPI:
		return protocol.ByUser
	case identity.FromSandbox:
		return protocol.ByAgent
	}
	return protocol.ByOutsider
}

// call is what a tool works with.
type call struct {
	*debugger
	by   protocol.Debugger
	ctx  context.Context
	mask mask
	// lease is an outsider's grant.
	lease *grant
}

// Call runs a tool, and writes the receipt of its outcome.
func (s *Service) Call(ctx context.Context, by identity.Caller, name string, arguments []byte) (any, error) {
	in := s.Sessions.Find(by.Session)
	if in == nil {
		return nil, protocol.Errorf(protocol.CodeNotFound, "the session was removed")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c := &call{debugger: s.debugger(in), by: driverOf(by), ctx: ctx}
	c.mask = c.newMask()
	var t Tool
	if at := slices.IndexFunc(Tools, func(t Tool) bool { return t.Name == name }); at >= 0 {
		t = Tools[at]
	}
	var result any
	err := c.admit(t, by)
	if err == nil && c.lease != nil {
		defer context.AfterFunc(c.lease.ctx, func() { cancel(errNoGrant) })()
	}
	if err == nil {
		result, err = t.run(c, arguments)
	}
	if c.lease != nil && c.lease.ctx.Err() != nil {
		err = errNoGrant
	}
	receipt := by.Receipt("debug", audit.Allow, "it was done")
	receipt.Detail = map[string]string{"tool": protocol.Clip(name, 64), "by": string(c.by), "outcome": "ok"}
	switch by.Origin {
	case identity.FromAPI:
		receipt.Detail["from"] = by.Address
	case identity.FromMCP:
		receipt.Detail["credential"] = by.Token
	}
	if refusal, safe := errors.AsType[*protocol.Error](err); safe {
		// A debugger's words may quote the program's memory, so the receipt has only the code.
		err = protocol.Errorf(refusal.Code, "%s", c.mask.text(refusal.Message))
		if receipt.Reason, receipt.Detail["outcome"] = "it failed", string(refusal.Code); refusal.Code == protocol.CodeForbidden {
			receipt.Verdict, receipt.Reason = audit.Deny, c.mask.clip(refusal.Message, 500)
		}
	} else if err != nil {
		receipt.Reason, receipt.Detail["outcome"] = "it was cut short", string(protocol.CodeUnavailable)
	} else if report, ok := result.(protocol.DebugReport); ok {
		receipt.Detail["program"], receipt.Detail["outcome"] = strconv.Itoa(report.Program.ID), string(report.Program.State)
	}
	if c.by == protocol.ByUser && (t.Effect == Looks || t.Name == "") {
		// The IDE looks many times at each stop.
		_ = s.Receipts.CoalesceBy(t.Name+" "+receipt.Detail["outcome"], receipt)
	} else {
		s.Receipts.TryRecord(receipt)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (c *call) admit(t Tool, by identity.Caller) error {
	if t.Name == "" {
		return protocol.Errorf(protocol.CodeNotFound, "the debugger has no such tool")
	} else if !by.May(t.Effect == Looks) {
		return protocol.Errorf(protocol.CodeForbidden, "the token is read-only, and this tool needs the full tier")
	}
	if g, _ := c.checkGrant(); c.by != protocol.ByUser && c.by != protocol.ByAgent {
		if c.lease = g; g == nil {
			return errNoGrant
		}
	}
	if t.Effect != Looks {
		c.session.Touch()
	}
	return nil
}

// maxAsked bounds what a user is shown to approve.
const maxAsked = 20_000

// pass puts some code to the gate. The user is not asked about their own.
func (c *call) pass(action, format string, args ...any) error {
	code := fmt.Sprintf(format, args...)
	if !protocol.Printable(code) {
		code = strconv.Quote(code)
	}
	req := approval.Request{Caller: c.session.Caller(identity.FromSandbox), Kind: protocol.AskDebug, Subject: action + ": " + code}
	switch verdict := c.Gate.Judge(approval.Request{Caller: req.Caller, Kind: req.Kind, Subject: action}).Verdict; {
	case verdict != protocol.VerdictAsk:
		req.Subject = c.mask.clip(req.Subject, 1000)
	case c.by == protocol.ByUser:
		return nil
	case len(code) > maxAsked:
		return protocol.Errorf(protocol.CodeTooLarge, "the user must approve this, and it is over the limit of %d bytes for that", maxAsked)
	}
	if _, err := c.Gate.Ask(c.ctx, c.ctx, req); err != nil {
		return protocol.Errorf(protocol.CodeForbidden, "%s is not allowed: %v", action, err)
	}
	return nil
}
