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
	// Commands of maxAwaitingBytes, as JSON, fit in the one message that lists a session's approvals.
	maxAwaitingBytes = protocol.MaxControlMessage * 7 / 8
)

// Results are kept for keepTime, while those of one user are within the other two.
const (
	keepTime     = time.Hour
	maxKept      = 200
	maxKeptBytes = 32 << 20
)

func closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func (g *Gateway) pace(by identity.Caller) error {
	g.mu.Lock()
	now := g.Now()
	maps.DeleteFunc(g.paces, func(_ string, l *rate.Limiter) bool { return l.TokensAt(now) >= callBurst })
	if g.paces[by.Session] == nil {
		g.paces[by.Session] = rate.NewLimiter(callsPerSecond, callBurst)
	}
	allowed := g.paces[by.Session].AllowN(now, 1)
	if g.mu.Unlock(); allowed {
		return nil
	}
	return g.overLimit(by, &protocol.Error{
		Code: protocol.CodeRateLimited, RetryAfterMS: 1000, Message: fmt.Sprintf("the session is over its limit of %d calls of tools a second: retry in 1s", callsPerSecond),
	})
}

func (g *Gateway) overLimit(by identity.Caller, err *protocol.Error) error {
	g.Receipts.Coalesce(protocol.Receipt{User: by.Project.User, Session: by.Session, Action: "limit", Verdict: audit.Deny, Reason: err.Message})
	return err
}

// admit starts a call. One that repeats a call which was put to the user, and whose result
// nobody has had yet, is that same call: an agent that tries again must not run it twice.
func (g *Gateway) admit(c *call, decision toolpolicy.Decision) (*call, error) {
	if decision.Verdict == protocol.VerdictAsk {
		shown, _ := json.Marshal(c.result.Command) // A string always can be.
		c.shownBytes = len(shown)
	}
	admitted, refusal := g.list(c, decision)
	if refusal != nil {
		return nil, g.overLimit(c.by, refusal)
	} else if admitted != c {
		_ = c.record(audit.ToolCall, audit.Event, "it repeats a call that was put to the user", map[string]string{"repeats": admitted.awaiting.ID}) // Nothing follows from it.
	}
	return admitted, nil
}

func (g *Gateway) list(c *call, decision toolpolicy.Decision) (*call, *protocol.Error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.forget()
	inProgress, awaiting, awaitingBytes := 0, 0, c.shownBytes
	for _, other := range g.calls {
		if other.key == c.key && other.awaiting.Outcome != "" && !other.told {
			return other, nil
		} else if other.by.Session == c.by.Session && other.endedAt.IsZero() {
			if inProgress++; !closed(other.answered) && other.awaiting.Outcome != "" {
				awaiting++
				awaitingBytes += other.shownBytes
			}
		}
	}
	asks := decision.Verdict == protocol.VerdictAsk
	switch {
	case g.ctx.Err() != nil:
		return nil, protocol.Errorf(protocol.CodeUnavailable, "the server is shutting down")
	case inProgress >= maxInProgress:
		return nil, protocol.Errorf(protocol.CodeLimit, "%d calls of tools are in progress, which is the limit: wait for one to end", maxInProgress)
	case asks && awaiting >= maxAwaiting:
		return nil, protocol.Errorf(protocol.CodeLimit, "%d calls of tools wait for the user, which is the limit: wait for an answer", maxAwaiting)
	case asks && awaitingBytes > maxAwaitingBytes:
		return nil, protocol.Errorf(protocol.CodeLimit, "the commands that wait for the user would be over the limit of %d KiB: wait for an answer", maxAwaitingBytes>>10)
	}
	if c.awaiting = c.result; asks {
		c.awaiting.Outcome, c.awaiting.Reason = protocol.OutcomeAwaiting, fmt.Sprintf(
			`it waits for the user, since %s. It runs once they allow it, in the IDE or with "carrel approvals allow %s" outside the sandbox. "carrel tool result %[2]s" then has its result`, decision.Reason, c.result.ID)
	}
	g.calls = append(g.calls, c)
	g.tasks.Go(func() {
		c.proceed(decision)
		g.mu.Lock()
		defer g.mu.Unlock()
		c.endedAt = g.Now()
		close(c.done)
	})
	return c, nil
}

// forget drops old results. It needs g.mu.
func (g *Gateway) forget() {
	count, bytes := map[string]int{}, map[string]int{}
	for i, c := range slices.Backward(g.calls) {
		if user := c.by.Project.User; !c.endedAt.IsZero() {
			count[user]++
			bytes[user] += len(c.result.Stdout) + len(c.result.Stderr) + len(c.result.Command)
			if count[user] > maxKept || bytes[user] > maxKeptBytes || g.Now().Sub(c.endedAt) > keepTime {
				g.calls = slices.Delete(g.calls, i, i+1)
			}
		}
	}
}

func (g *Gateway) find(ctx context.Context, by identity.Caller, id string, timeout time.Duration) (protocol.ToolResult, error) {
	g.mu.Lock()
	g.forget()
	calls := slices.Clone(g.calls)
	g.mu.Unlock()
	for _, c := range calls {
		if c.awaiting.ID == id && c.by.Session == by.Session {
			return c.await(ctx, timeout)
		}
	}
	return protocol.ToolResult{}, protocol.Errorf(protocol.CodeNotFound, "the session has no call %.64q: a result is kept for an hour at most, and not over a restart of the server", id)
}

// await is patient with the user only for so long. It waits for a tool that runs until that ends.
func (c *call) await(ctx context.Context, timeout time.Duration) (protocol.ToolResult, error) {
	select {
	case <-c.answered:
	case <-c.raised:
		select {
		case <-c.answered:
		case <-ctx.Done():
			return protocol.ToolResult{}, ctx.Err()
		case <-time.After(timeout):
			if !closed(c.answered) {
				return c.awaiting, nil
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
	c.told = true
	return c.result, nil
}
