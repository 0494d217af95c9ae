package tool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/pack"
	"github.com/carrel-dev/carrel/server/internal/agent/tool/toolpolicy"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/protocol"
)

// via says in a receipt how the caller came in.
func via(by identity.Caller) string {
	switch by.Origin {
	case identity.FromMCP:
		return "token " + by.Token
	case identity.FromAPI:
		return "api " + by.Address
	}
	return "sandbox"
}

// call is one call of a tool. One goroutine at a time has it until done is closed.
type call struct {
	*Gateway
	by      identity.Caller
	pack    *pack.Pack
	tool    *pack.Tool
	input   map[string]any
	command pack.Command
	// detail is what its receipts have in common.
	detail map[string]string
	result protocol.ToolResult

	// The rest is for others to see. awaiting, shownBytes and key are fixed before the call is listed.
	awaiting protocol.ToolResult
	// shownBytes is the size, as JSON, of a command that is put to the user.
	shownBytes int
	// key is the same for two calls that would run the same thing for the same session.
	key string
	// raised is closed once its approval can be answered, answered once it needs none, and done once it has its result.
	raised, answered, done chan struct{}
	// The gateway's mu guards these.
	endedAt time.Time
	told    bool
}

// Call runs a tool, or says why not. Its error is for a call that is beyond the limits, asks
// for a result that is not there, or is cancelled. A cancelled call still runs to its end.
func (g *Gateway) Call(ctx context.Context, by identity.Caller, req protocol.ToolCall) (protocol.ToolResult, error) {
	timeout := g.Settings.Wait
	if req.WaitSeconds != nil {
		timeout = time.Duration(*req.WaitSeconds) * time.Second
	}
	if err := g.pace(by); err != nil {
		return protocol.ToolResult{}, err
	} else if req.ID != "" {
		return g.find(ctx, by, req.ID, timeout)
	}
	c := &call{Gateway: g, by: by, raised: make(chan struct{}), answered: make(chan struct{}), done: make(chan struct{})}
	c.result = protocol.ToolResult{ID: ids.New(), Tool: protocol.Clip(req.Tool, 64), DryRun: req.DryRun}
	c.detail = map[string]string{"call": c.result.ID, "tool": c.result.Tool, "via": via(by)}
	if !c.prepare(req) {
		return c.result, nil
	}
	decision := c.judge()
	switch {
	case decision.Verdict == protocol.VerdictDeny:
		c.refuse(protocol.OutcomeDenied, "denied: "+decision.Reason)
		return c.result, nil
	case req.DryRun:
		c.result.Outcome, c.result.Reason = protocol.OutcomeAllowed, "it would run: "+decision.Reason
		if decision.Verdict == protocol.VerdictAsk {
			c.result.Outcome, c.result.Reason = protocol.OutcomeAwaiting, "it would wait for the user: "+decision.Reason
		}
		_ = c.record(audit.ToolCall, audit.Event, c.result.Reason, map[string]string{"dry_run": "true"}) // Nothing follows from it.
		return c.result, nil
	}
	admitted, err := g.admit(c, decision)
	if err != nil {
		return protocol.ToolResult{}, err
	}
	result, err := admitted.await(ctx, timeout)
	if err == nil && admitted != c && result.Outcome != protocol.OutcomeAwaiting {
		result.Warnings = append(slices.Clip(result.Warnings), "this is the result of an earlier call with the same input, which was put to the user: call again for a new one")
	}
	return result, err
}

// prepare finds the tool and fills its command. If it cannot, it ends the call.
func (c *call) prepare(req protocol.ToolCall) bool {
	var err error
	c.setInput(req.Input, req.Words)
	if c.pack, c.tool, err = c.shelf.Find(req.Tool); errors.Is(err, pack.ErrMissing) {
		c.refuse(protocol.OutcomeUnknown, fmt.Sprintf(`there is no tool %.64q: see "carrel tool ls"`, req.Tool))
		return false
	} else if err != nil {
		c.refuse(protocol.OutcomeRefused, err.Error())
		return false
	}
	c.detail["class"], c.detail["pack_sha256"], c.detail["signer"] = string(c.tool.Class), c.pack.Digest, cmp.Or(c.pack.Signer, "unsigned")
	if c.input, err = c.tool.ReadInput(req.Input, req.Words); err == nil {
		c.command, err = c.pack.Command(c.tool, c.input)
	}
	if err != nil {
		c.refuse(protocol.OutcomeInvalid, "the input of "+c.tool.Name+" is invalid: "+err.Error())
		return false
	}
	c.setInput(c.input, nil)
	c.result.Command = c.command.String()
	c.key = audit.Digest(fmt.Sprint(c.by.Session, c.pack.Digest, c.tool.Name, c.detail["input_sha256"]))
	return true
}

// setInput keeps all of an input that is within the limit.
func (c *call) setInput(input map[string]any, words []string) {
	var value any = input
	if len(words) > 0 {
		value = []any{input, words}
	}
	text, _ := json.Marshal(value) // It came as JSON.
	if c.detail["input"] = string(text); len(text) > 2*protocol.MaxToolInput {
		c.detail["input"] = protocol.Clip(string(text), 1000)
	}
	c.detail["input_sha256"] = audit.Digest(c.detail["input"])
}

func (c *call) judge() toolpolicy.Decision {
	policy, warnings := c.currentPolicy()
	project := c.by.Project
	d := policy.Judge(toolpolicy.Call{Tool: c.tool.Name, Class: c.tool.Class, User: project.User, Project: []string{project.ID, project.Workspace.Location()}, Input: c.input})
	c.result.Rule, c.result.Warnings, c.detail["rule"] = d.Rule, warnings, d.Rule
	return d
}

// proceed takes an admitted call to its end.
func (c *call) proceed(decision toolpolicy.Decision) {
	reason, approved := decision.Reason, true
	if decision.Verdict == protocol.VerdictAsk {
		reason, approved = "the user allowed it once", c.askUser()
	}
	if close(c.answered); approved {
		c.run(reason)
	}
}

// askUser ends the call unless the user allows it.
func (c *call) askUser() bool {
	if c.record(audit.ToolCall, audit.Event, "it waits for the user", nil) != nil {
		return false
	}
	held, refusal := c.Gate.AskForCall(c.result.ID, c.by, fmt.Sprintf("%s (%s): %s", c.tool.Name, c.tool.Class, c.result.Command))
	if refusal != nil {
		c.refuse(protocol.OutcomeDenied, "denied: "+refusal.Reason)
		return false
	}
	close(c.raised)
	verdict, from := held.Await(c.ctx)
	if verdict == "" {
		c.refuse(protocol.OutcomeDenied, "denied: nobody answered within an hour, or the session or the server ended first")
		return false
	}
	if c.detail["approver"], c.detail["approver_from"] = c.by.Project.User, from; verdict != protocol.VerdictAllow {
		c.refuse(protocol.OutcomeDenied, "denied: the user said no")
	}
	return verdict == protocol.VerdictAllow
}

// stillAllowed checks a call again that has waited, for its user or its worker. Its command
// was fixed before that, so what runs is what was shown.
func (c *call) stillAllowed() bool {
	now, err := c.shelf.Load(c.pack.Name)
	if err != nil || now.Digest != c.pack.Digest {
		c.refuse(protocol.OutcomeRefused, "its pack was changed, or lost its trust, while it waited: call it again")
		return false
	}
	d := c.judge()
	if d.Verdict == protocol.VerdictDeny || d.Verdict == protocol.VerdictAsk && c.detail["approver"] == "" {
		c.refuse(protocol.OutcomeDenied, "denied: the policy changed while it waited, and now "+d.Reason)
		return false
	}
	return true
}
