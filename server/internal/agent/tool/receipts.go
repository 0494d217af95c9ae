package tool

import (
	"maps"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

// record returns once a receipt is on the disk. If the write fails and the call has no outcome yet, record refuses the call.
func (c *call) record(action, verdict, reason string, more map[string]string) error {
	detail := maps.Clone(c.detail)
	maps.Copy(detail, more)
	if action == audit.ToolResult {
		delete(detail, "input") // The input's digest ties this receipt to the call's first receipt.
	} else if c.result.Command != "" {
		detail["command"] = c.result.Command
	}
	if c.jailOptional() {
		detail["jail_opt_out"] = "true"
	}
	began := time.Now()
	receipt := c.caller.Receipt(action, verdict, reason)
	receipt.Detail = detail
	err := c.Receipts.Record(receipt)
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

// refuse ends a call before the receipt that would allow it. A single receipt then holds the outcome.
func (c *call) refuse(outcome protocol.ToolOutcome, reason string) {
	c.result.Outcome, c.result.Reason = outcome, reason
	more := map[string]string{"outcome": string(outcome)}
	if c.result.DryRun {
		more["dry_run"] = "true"
	}
	_ = c.record(audit.ToolCall, audit.Deny, reason, more) // record puts a failure in the result.
}

// finish ends a call after the receipt that allowed it, and writes the receipt of its result.
func (c *call) finish(outcome protocol.ToolOutcome, reason string, more map[string]string) {
	c.result.Outcome, c.result.Reason, c.detail["outcome"] = outcome, reason, string(outcome)
	verdict := audit.Event
	if outcome == protocol.OutcomeRefused {
		verdict = audit.Deny
	}
	_ = c.record(audit.ToolResult, verdict, reason, more) // record puts a failure in the result.
}
