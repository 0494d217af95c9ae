package tool

import (
	"maps"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

// record returns once a receipt is on the disk. If it fails for a call that has no outcome yet, it ends the call.
func (c *call) record(action, verdict, reason string, more map[string]string) error {
	detail := maps.Clone(c.detail)
	if maps.Copy(detail, more); action == audit.ToolResult {
		delete(detail, "input") // Its digest ties the two receipts.
	} else if c.result.Command != "" {
		detail["command"] = c.result.Command
	}
	if c.jailOptional() {
		detail["jail_opt_out"] = "true"
	}
	began := time.Now()
	err := c.Receipts.Record(protocol.Receipt{User: c.caller.Project.User, Session: c.caller.Session, Action: action, Verdict: verdict, Reason: reason, Detail: detail})
	c.result.ReceiptMicros += time.Since(began).Microseconds()
	if err == nil {
		return nil
	}
	c.Log.Error("a tool's receipt was lost", "session", c.caller.Session, "tool", c.result.Tool, "error", err)
	if c.result.Outcome == "" {
		c.result.Outcome, c.result.Reason = protocol.OutcomeRefused, "the server could not write the receipt, so nothing was run"
	} else {
		c.result.Warnings = append(c.result.Warnings, "the server could not write the receipt")
	}
	return err
}

// refuse ends a call that was never let through. Its one receipt has the outcome.
func (c *call) refuse(outcome protocol.ToolOutcome, reason string) {
	c.result.Outcome, c.result.Reason = outcome, reason
	more := map[string]string{"outcome": string(outcome)}
	if c.result.DryRun {
		more["dry_run"] = "true"
	}
	_ = c.record(audit.ToolCall, audit.Deny, reason, more) // The result tells of a failure.
}

// finish ends a call that was let through.
func (c *call) finish(outcome protocol.ToolOutcome, reason string, more map[string]string) {
	c.result.Outcome, c.result.Reason, c.detail["outcome"] = outcome, reason, string(outcome)
	verdict := audit.Event
	if outcome == protocol.OutcomeRefused {
		verdict = audit.Deny
	}
	_ = c.record(audit.ToolResult, verdict, reason, more) // The result tells of a failure.
}
