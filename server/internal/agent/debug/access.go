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

// Kind describes protocol.AskDebug to the gate. A rule names either an action or one exact request.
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

// installRules gives the gate the operator's rules. An action is allowed by default, because an agent with the
// full tier can already run any command.
func (s *Service) installRules() {
	var rules []store.Rule
	for _, action := range protocol.DebugActions {
		if !slices.Contains(s.Settings.Ask, action) {
			rules = append(rules, store.Rule{Kind: protocol.AskDebug, Subject: action, Allow: !slices.Contains(s.Settings.Deny, action)})
		}
	}
	s.Gate.SetRules("debug settings", rules)
}

// debuggerRole says whether a caller is the user, an agent in the sandbox or an outsider. An unknown origin is an outsider.
func debuggerRole(caller identity.Caller) protocol.Debugger {
	switch caller.Origin {
	case identity.FromAPI:
		return protocol.ByUser
	case identity.FromSandbox:
		return protocol.ByAgent
	}
	return protocol.ByOutsider
}

// call is one call of a debugger tool.
type call struct {
	*debugger
	by   protocol.Debugger
	ctx  context.Context
	mask mask
	// callerGrant is the grant that admitted an outsider. It is nil for other callers.
	callerGrant *grant
}

// Call runs a tool, and writes the receipt of its outcome.
func (s *Service) Call(ctx context.Context, caller identity.Caller, name string, arguments []byte) (any, error) {
	in := s.Sessions.Find(caller.Session)
	if in == nil {
		return nil, protocol.Errorf(protocol.CodeNotFound, "the session was removed")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c := &call{debugger: s.debugger(in), by: debuggerRole(caller), ctx: ctx}
	c.mask = c.newMask()
	var t Tool
	if at := slices.IndexFunc(Tools, func(t Tool) bool { return t.Name == name }); at >= 0 {
		t = Tools[at]
	}
	var result any
	err := c.checkAccess(t, caller)
	if err == nil && c.callerGrant != nil {
		defer context.AfterFunc(c.callerGrant.ctx, func() { cancel(errNoGrant) })()
	}
	if err == nil {
		result, err = t.run(c, arguments)
	}
	if c.callerGrant != nil && c.callerGrant.ctx.Err() != nil {
		err = errNoGrant
	}
	receipt := caller.Receipt("debug", audit.Allow, "it was done")
	receipt.Detail = map[string]string{"tool": protocol.Clip(name, 64), "by": string(c.by), "outcome": "ok"}
	switch caller.Origin {
	case identity.FromAPI:
		receipt.Detail["from"] = caller.Address
	case identity.FromMCP:
		receipt.Detail["credential"] = caller.Token
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		// A debugger's message may quote the program's memory, so the receipt has only the code.
		err = protocol.Errorf(refusal.Code, "%s", c.mask.text(refusal.Message))
		receipt.Reason, receipt.Detail["outcome"] = "it failed", string(refusal.Code)
		if refusal.Code == protocol.CodeForbidden {
			receipt.Verdict, receipt.Reason = audit.Deny, c.mask.clip(refusal.Message, 500)
		}
	} else if err != nil {
		receipt.Reason, receipt.Detail["outcome"] = "it was cut short", string(protocol.CodeUnavailable)
	} else if report, ok := result.(protocol.DebugReport); ok {
		receipt.Detail["program"], receipt.Detail["outcome"] = strconv.Itoa(report.Program.ID), string(report.Program.State)
	}
	if c.by == protocol.ByUser && (t.Effect == Reads || t.Name == "") {
		// The IDE reads many times at each stop, so these receipts are merged into counts.
		_ = s.Receipts.CoalesceBy(t.Name+" "+receipt.Detail["outcome"], receipt)
	} else {
		s.Receipts.TryRecord(receipt)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

// checkAccess checks the caller's tier and, for an outsider, the grant.
func (c *call) checkAccess(t Tool, caller identity.Caller) error {
	if t.Name == "" {
		return protocol.Errorf(protocol.CodeNotFound, "the debugger has no such tool")
	}
	if !caller.May(t.Effect == Reads) {
		return protocol.Errorf(protocol.CodeForbidden, "the token is read-only, and this tool needs the full tier")
	}
	g, _ := c.checkGrant()
	if c.by != protocol.ByUser && c.by != protocol.ByAgent {
		if g == nil {
			return errNoGrant
		}
		c.callerGrant = g
	}
	if t.Effect != Reads {
		c.session.Touch()
	}
	return nil
}

// maxPromptBytes bounds the code that a user is asked to approve.
const maxPromptBytes = 20_000

// authorize asks the gate whether the caller may run some code. The user is never asked to approve their own code.
func (c *call) authorize(action, format string, args ...any) error {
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
	case len(code) > maxPromptBytes:
		return protocol.Errorf(protocol.CodeTooLarge,
			"the user must approve this, and it is over the limit of %d bytes for that", maxPromptBytes)
	}
	if _, err := c.Gate.Ask(c.ctx, c.ctx, req); err != nil {
		return protocol.Errorf(protocol.CodeForbidden, "%s is not allowed: %v", action, err)
	}
	return nil
}
