//go:build linux

package debug

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (f *fixture) grant() {
	f.t.Helper()
	testenv.Must(f.service.Grant(f.session, time.Hour, f.user.Receipt("debug.grant", audit.Allow, "the user gave it")))(f.t)
}

func (f *fixture) revoke() {
	f.t.Helper()
	testenv.Check(f.t, f.service.Revoke(f.session, f.user.Receipt("debug.grant", audit.Deny, "the user revoked it")))
}

// callInBackground starts a call, and returns a channel for its error.
func (c client) callInBackground(tool, arguments string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := c.try(tool, arguments)
		done <- err
	}()
	return done
}

func TestEveryToolChecksTheTierAndTheGrant(t *testing.T) {
	f := newFixture(t, config.Debug{})
	noTier, unknownOrigin, reader := f.user, f.user, f.outsider
	noTier.Tier, unknownOrigin.Origin, reader.Tier = "", 0, protocol.TierRead
	for _, tool := range Tools {
		for _, c := range []client{noTier, unknownOrigin, f.outsider} {
			c.refused(tool.Name, "", protocol.CodeForbidden)
		}
	}
	if n := f.Count("debug", audit.Deny); n != int64(3*len(Tools)) {
		t.Errorf("%d refusals have receipts, want %d", n, 3*len(Tools))
	}
	f.grant()
	var allowed []string
	for _, tool := range Tools {
		// Malformed arguments end a call that is let through before it does anything.
		if _, err := reader.try(tool.Name, "["); !strings.Contains(fmt.Sprint(err), "read-only") {
			allowed = append(allowed, tool.Name)
		}
	}
	const want = "debug_status list_processes debug_wait get_threads list_tasks get_call_stack get_scopes get_variables " +
		"get_exception get_output"
	if got := strings.Join(allowed, " "); got != want {
		t.Errorf("a read-only token may call %s", got)
	}
	f.user.refused("no_such_tool", "", protocol.CodeNotFound)
}

func TestTheEndOfAGrantUndoesWhatWasDoneUnderIt(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"revoked": (*fixture).revoke,
		"expired": func(f *fixture) {
			f.Advance(time.Hour)
			f.Gate.Sweep()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, config.Debug{})
			untouched := f.user.launchEndless()
			f.grant()
			launched := f.outsider.launchToLine2().Program.ID
			f.user.call("set_breakpoint", atLine(1))
			f.outsider.call("set_exception_breakpoints", `{"mode": "all"}`)
			f.adapter.setIntercept(func(_ *adapterConn, r dapRequest) bool { return r.Command == "evaluate" })
			pending := f.outsider.callInBackground("evaluate", `{"expression": "x"}`)
			f.awaitRequest("evaluate", 1)

			end(f)
			_ = testenv.Refused(t, <-pending, protocol.CodeForbidden)
			wantContains(t, f.awaitProgram(launched, protocol.ProgramDetached).Problem, "the grant ended")
			f.awaitProgram(untouched, protocol.ProgramRunning)
			f.awaitRequest("setBreakpoints [{1}]", 1)
			state := f.state()
			if len(state.Breakpoints) != 1 || state.Exceptions != protocol.ExceptionsNone || state.GrantEnds != nil {
				t.Errorf("got %+v", state)
			}
			f.outsider.refused("debug_status", "", protocol.CodeForbidden)
		})
	}
}

func TestTheOperatorsRulesGateCode(t *testing.T) {
	f := newFixture(t, config.Debug{Ask: []string{"evaluate"}, Deny: []string{"breakpoint"}})
	f.user.refused("set_breakpoint", `{"path": "main.fake", "line": 1, "condition": "x"}`, protocol.CodeForbidden)
	f.agent.launchToLine2() // A breakpoint with no code needs no approval.
	f.user.call("evaluate", `{"expression": "mine"}`)

	ask := func(answer protocol.Answer) error {
		pending := f.agent.callInBackground("evaluate", `{"expression": "x"}`)
		testenv.Eventually(t, "an approval", func() bool { return len(f.Gate.Approvals(testUser)) == 1 })
		asked := f.Gate.Approvals(testUser)[0]
		if asked.Subject != "evaluate: x" || f.adapter.count("evaluate") != 1 {
			t.Errorf("the user is asked for %q, after %d evaluations", asked.Subject, f.adapter.count("evaluate"))
		}
		testenv.Check(t, f.Gate.Answer(testUser, asked.ID, answer, "the test"))
		return <-pending
	}
	deny := protocol.Answer{Verdict: protocol.VerdictDeny}
	_ = testenv.Refused(t, ask(deny), protocol.CodeForbidden)
	testenv.Check(t, ask(protocol.Answer{Verdict: protocol.VerdictAllow, Scope: protocol.ScopeSession}))
	if v := do[protocol.DebugVariable](f.agent, "evaluate", `{"expression": "y"}`); v.Value != "value of y" {
		t.Errorf("got %+v", v)
	}
	f.revoke()
	if f.Gate.Judge(approval.Request{Caller: f.agent.Caller, Kind: protocol.AskDebug, Subject: "evaluate"}).Verdict != protocol.VerdictAsk {
		t.Error("the user's approval outlived its revocation")
	}
}

func TestNoResultOrReceiptShowsASecret(t *testing.T) {
	f := newFixture(t, config.Debug{Mask: true})
	stars := strings.Repeat("*", len(stored))
	f.user.call("set_breakpoint", `{"path": "main.fake", "line": 2, "condition": "`+stored+`"}`)
	f.agent.call("set_exception_breakpoints", `{"mode": "uncaught"}`)
	report := f.agent.expect("debug_launch", finiteProgram, "breakpoint at 2")
	if password := report.Locals.Variables[3]; password.Value != "********" || password.Ref != 0 {
		t.Errorf("got %+v", password)
	}
	for _, result := range []any{
		report,
		do[any](f.agent, "get_variables", ""),
		do[any](f.agent, "get_output", ""),
		do[any](f.agent, "debug_status", ""),
		do[any](f.agent, "evaluate", `{"expression": "`+stored+`"}`),
		f.agent.refused("evaluate", `{"expression": "fail"}`, protocol.CodeInvalid),
		f.agent.expect("debug_continue", "", "exception at 4"),
		do[any](f.agent, "get_exception", ""),
		f.receipts(),
	} {
		if text := string(testenv.Must(json.Marshal(result))(t)); strings.Contains(text, stored) || !strings.Contains(text, stars) {
			t.Errorf("a secret is not masked in %s", text)
		}
	}
	// The user edits a condition, and would otherwise send the stars back.
	wantContains(t, do[protocol.DebugState](f.user, "debug_status", "").Breakpoints[0].Condition, stored)
}

func TestTheSidecarRunsOnlyDuringAGrant(t *testing.T) {
	// With "ask", the user's own attach needs no receipt from the gate, so only the sidecar's receipt can fail below.
	f := newFixture(t, config.Debug{Sidecar: true, Ask: []string{"attach"}})
	first, second := goProcess(10, 1), goProcess(20, 1)
	first.Sealed, second.TracingBlocked = true, true
	f.setProcesses(first, second)
	wantContains(t, f.user.refused("debug_attach", `{"pid": 10}`, protocol.CodeForbidden), "carrel debug grant")

	f.grant()
	pending := f.user.callInBackground("debug_attach", `{"pid": 20}`)
	id := f.user.expect("debug_attach", `{"pid": 10}`, "running").Program.ID
	testenv.Check(t, <-pending)
	if len(f.Containers()) != 2 || f.Count("container.sidecar", audit.Allow) != 1 || f.sidecars.unsealed.Load() != 2 || !f.state().Sidecar {
		t.Fatalf("want one sidecar for two processes, got %v and %d", f.Containers(), f.sidecars.unsealed.Load())
	}
	f.user.expect("debug_stop", fmt.Sprintf(`{"id": %d}`, id), "detached")
	testenv.Eventually(t, "the process to be sealed", func() bool { return f.sidecars.resealed.Load() == 1 })

	f.revoke()
	testenv.Eventually(t, "the sidecar to be removed", func() bool { return len(f.Containers()) == 1 })
	if f.sidecars.resealed.Load() != 2 || f.adapter.count("disconnect kill=false") != 2 {
		t.Error("the sidecar went before the debugger had detached and the process was sealed")
	}

	f.grant()
	f.BreakReceipts()
	if _, err := f.user.try("debug_attach", `{"pid": 10}`); err == nil || len(f.Containers()) != 1 {
		t.Errorf("a sidecar started without its receipt: %v", err)
	}
}

func TestTheSidecarNeedsTheOperatorsSetting(t *testing.T) {
	f := newFixture(t, config.Debug{})
	sealed := goProcess(10, 1)
	sealed.Sealed = true
	f.setProcesses(sealed)
	f.grant()
	wantContains(t, f.user.refused("debug_attach", `{"pid": 10}`, protocol.CodeForbidden), "debug.sidecar")
}
