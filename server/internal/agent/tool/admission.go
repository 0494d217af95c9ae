package tool

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/toolpolicy"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The limits of one session.
const (
	callBurst, callsPerSecond = 300, 5
	maxInProgress             = 16
	maxAwaiting               = 5
	// maxAwaitingBytes keeps the commands, as JSON, within the single message that lists a session's approvals.
	maxAwaitingBytes = protocol.MaxControlMessage * 7 / 8
)

// A result is kept for resultLifetime, as long as its user's results are within the count and the size.
const (
	resultLifetime = time.Hour
	maxResults     = 200
	maxResultBytes = 32 << 20
)

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// checkRate counts one call against the session's rate limit.
func (g *Gateway) checkRate(caller identity.Caller) error {
	g.mu.Lock()
	now := g.Now()
	maps.DeleteFunc(g.limiters, func(_ string, l *rate.Limiter) bool { return l.TokensAt(now) >= callBurst })
	if g.limiters[caller.Session] == nil {
		g.limiters[caller.Session] = rate.NewLimiter(callsPerSecond, callBurst)
	}
	allowed := g.limiters[caller.Session].AllowN(now, 1)
	g.mu.Unlock()
	if allowed {
		return nil
	}
	return g.recordLimit(caller, &protocol.Error{
		Code: protocol.CodeRateLimited, RetryAfterMS: 1000,
		Message: fmt.Sprintf("the session is over its limit of %d calls of tools a second: retry in 1s", callsPerSecond),
	})
}

func (g *Gateway) recordLimit(caller identity.Caller, err *protocol.Error) error {
	g.Receipts.Coalesce(caller.Receipt("limit", audit.Deny, err.Message))
	return err
}

// admit starts a call and returns it. If the call repeats an earlier call that needed approval, and no caller has
// received that call's result yet, admit returns the earlier call: an agent that retries must not run a tool twice.
func (g *Gateway) admit(c *call, decision toolpolicy.Decision) (*call, error) {
	if decision.Verdict == protocol.VerdictAsk {
		encoded, _ := json.Marshal(c.result.Command) // Encoding a string cannot fail.
		c.promptBytes = len(encoded)
	}
	admitted, refusal := g.register(c, decision)
	if refusal != nil {
		return nil, g.recordLimit(c.caller, refusal)
	}
	if admitted != c {
		// Nothing more is run, so a lost receipt needs no handling.
		more := map[string]string{"repeats": admitted.interim.ID}
		_ = c.record(audit.ToolCall, audit.Event, "it repeats a call that was put to the user", more)
	}
	return admitted, nil
}

// register is the part of admit that holds g.mu. It applies the session's limits.
func (g *Gateway) register(c *call, decision toolpolicy.Decision) (*call, *protocol.Error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dropOldResults()
	inProgress, awaiting, awaitingBytes := 0, 0, c.promptBytes
	for _, other := range g.calls {
		neededApproval := other.interim.Outcome != ""
		if other.repeatKey == c.repeatKey && neededApproval && !other.delivered {
			return other, nil
		}
		if other.caller.Session != c.caller.Session || !other.endedAt.IsZero() {
			continue
		}
		inProgress++
		if neededApproval && !isClosed(other.answered) {
			awaiting++
			awaitingBytes += other.promptBytes
		}
	}
	asks := decision.Verdict == protocol.VerdictAsk
	switch {
	case g.ctx.Err() != nil:
		return nil, protocol.Errorf(protocol.CodeUnavailable, "the server is shutting down")
	case inProgress >= maxInProgress:
		return nil, protocol.Errorf(protocol.CodeLimit,
			"%d calls of tools are in progress, which is the limit: wait for one to end", maxInProgress)
	case asks && awaiting >= maxAwaiting:
		return nil, protocol.Errorf(protocol.CodeLimit,
			"%d calls of tools wait for the user, which is the limit: wait for an answer", maxAwaiting)
	case asks && awaitingBytes > maxAwaitingBytes:
		return nil, protocol.Errorf(protocol.CodeLimit,
			"the commands that wait for the user would be over the limit of %d KiB: wait for an answer", maxAwaitingBytes>>10)
	}
	c.interim = c.result
	if asks {
		c.interim.Outcome = protocol.OutcomeAwaiting
		c.interim.Reason = fmt.Sprintf(`it waits for the user, since %s. It runs once they allow it, in the IDE or with `+
			`"carrel approvals allow %s" outside the sandbox. "carrel tool result %[2]s" then has its result`, decision.Reason, c.result.ID)
	}
	g.calls = append(g.calls, c)
	g.tasks.Go(func() {
		c.execute(decision)
		g.mu.Lock()
		defer g.mu.Unlock()
		c.endedAt = g.Now()
		close(c.done)
	})
	return c, nil
}

// dropOldResults removes the results that are expired or over their user's limits. The caller must hold g.mu.
func (g *Gateway) dropOldResults() {
	count, bytes := map[string]int{}, map[string]int{}
	for i, c := range slices.Backward(g.calls) {
		if user := c.caller.Project.User; !c.endedAt.IsZero() {
			count[user]++
			bytes[user] += len(c.result.Stdout) + len(c.result.Stderr) + len(c.result.Command)
			if count[user] > maxResults || bytes[user] > maxResultBytes || g.Now().Sub(c.endedAt) > resultLifetime {
				g.calls = slices.Delete(g.calls, i, i+1)
			}
		}
	}
}

func (g *Gateway) awaitByID(ctx context.Context, caller identity.Caller, id string, timeout time.Duration) (protocol.ToolResult, error) {
	g.mu.Lock()
	g.dropOldResults()
	calls := slices.Clone(g.calls)
	g.mu.Unlock()
	for _, c := range calls {
		if c.interim.ID == id && c.caller.Session == caller.Session {
			return c.await(ctx, timeout)
		}
	}
	return protocol.ToolResult{}, protocol.Errorf(protocol.CodeNotFound,
		"the session has no call %.64q: a result is kept for an hour at most, and not over a restart of the server", id)
}

// await returns the call's result, or its interim result if the user has not answered within timeout.
// The timeout does not apply to a tool that is running.
func (c *call) await(ctx context.Context, timeout time.Duration) (protocol.ToolResult, error) {
	select {
	case <-c.answered:
	case <-c.asked:
		select {
		case <-c.answered:
		case <-ctx.Done():
			return protocol.ToolResult{}, ctx.Err()
		case <-time.After(timeout):
			if !isClosed(c.answered) {
				return c.interim, nil
			}
		}
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		return protocol.ToolResult{}, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delivered = true
	return c.result, nil
}
