//go:build linux

package tool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestOnlyWhatThePolicyAllowsIsRun(t *testing.T) {
	f := newFixture(t)
	dryRun := func(req protocol.ToolCall) protocol.ToolCall {
		req.DryRun = true
		return req
	}
	for _, c := range []struct {
		req            protocol.ToolCall
		outcome        protocol.ToolOutcome
		rule, receipts string
	}{
		{request("echo", "prod"), protocol.OutcomeDenied, "no-prod", "call deny"},
		{request("wipe", "x"), protocol.OutcomeDenied, "(default)", "call deny"},
		{request("other", "x"), protocol.OutcomeUnknown, "", "call deny"},
		{request("echo", "--option"), protocol.OutcomeInvalid, "", "call deny"},
		{protocol.ToolCall{Tool: "demo_echo"}, protocol.OutcomeInvalid, "", "call deny"},
		{dryRun(request("login", "x")), protocol.OutcomeAllowed, "safe", "call event"},
		{dryRun(request("deploy", "x")), protocol.OutcomeAwaiting, "deploys", "call event"},
		{dryRun(request("echo", "prod")), protocol.OutcomeDenied, "no-prod", "call deny"},
	} {
		result := f.expect(c.req, c.outcome)
		if receipts := summarize(f.receiptsOf(result.ID)); result.Rule != c.rule || receipts != c.receipts {
			t.Errorf("%+v: got the rule %q and the receipts %q", c.req, result.Rule, receipts)
		}
	}
	if len(f.workers.startedRoles()) > 0 || f.minted.Load() > 0 || len(f.Gate.Approvals(testUser)) > 0 {
		t.Error("a call that was not to run started a worker, read a credential or asked the user")
	}
	if result := f.expect(request("echo", "hello"), protocol.OutcomeOK); result.Stdout != "hello" || result.Command != "/bin/run hello" {
		t.Errorf("got %+v", result)
	}
	if result := f.expect(request("echo", "fail"), protocol.OutcomeFailed); *result.ExitCode != 3 {
		t.Errorf("got the exit code %d", *result.ExitCode)
	}
	f.expect(request("echo", "timeout"), protocol.OutcomeTimeout)
	f.wantRuns(3)
}

func TestMistakesAndWeakSettingsAreReportedToCallers(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.Jail = config.JailOptional })
	if list := f.gateway.List(); len(list.Tools) != 6 || !slices.Equal(list.Warnings, []string{jailOptionalWarning}) {
		t.Errorf("got %+v", list)
	}
	f.setPolicy("rules: [")
	result := f.expect(request("echo", "unjailed"), protocol.OutcomeOK)
	for _, warning := range []string{"the last good policy stays in force", jailOptionalWarning, "it ran without Landlock"} {
		wantContains(t, strings.Join(result.Warnings, "\n"), warning)
	}
	if detail := f.receiptsOf(result.ID)[1].Detail; detail["jail_opt_out"] != "true" || detail["not_enforced"] != "Landlock" {
		t.Errorf("got %v", detail)
	}
	if f.Count("tool.jail", audit.Event) != 1 || f.Count("tool.policy", audit.Deny) != 1 || !f.workers.runs()[0].Jail.Optional {
		t.Error("the optional jail or the bad policy has no receipt, or the worker was not told")
	}
}

func TestReceiptsTieACallToItsResult(t *testing.T) {
	f := newFixture(t)
	f.caller.Origin, f.caller.Token = identity.FromMCP, "t1"
	result := f.expect(request("login", "hello"), protocol.OutcomeOK)
	receipts := f.receiptsOf(result.ID)
	if got := summarize(receipts); got != "call allow, result event" {
		t.Fatalf("got %s", got)
	}
	jail, jailDigest := f.workers.runs()[0].Jail.Describe()
	wantContains(t, jail, `"hosts":["api.test`)
	const input = `{"text":"hello"}`
	for i, want := range []map[string]string{
		{"input": input, "command": "/bin/run hello", "jail": jail, "credentials": "stored:TOKEN", "rule": "safe", "signer": "unsigned"},
		{"input": "", "outcome": "ok", "exit": "0", "stdout_sha256": audit.Digest("hello"), "stderr_sha256": audit.Digest("")},
	} {
		want["via"], want["input_sha256"] = "token t1", audit.Digest(input)
		want["jail_sha256"], want["binary_sha256"] = jailDigest, strings.Repeat("a", 64)
		for key, value := range want {
			if got := receipts[i].Detail[key]; got != value {
				t.Errorf("receipt %d has %s=%q, want %q", i, key, got, value)
			}
		}
	}
}

func TestNothingRunsWithoutItsReceipt(t *testing.T) {
	f := newFixture(t)
	finish := f.startBlocked(f.caller, "echo")
	f.BreakReceipts()
	close(f.workers.unblock)
	wantContains(t, fmt.Sprint(finish(protocol.OutcomeOK).Warnings), "could not write the receipt")

	for _, tool := range []string{"login", "deploy"} {
		wantContains(t, f.expect(request(tool, "x"), protocol.OutcomeRefused).Reason, "nothing was run")
	}
	f.wantRuns(1)
	if f.minted.Load() > 0 || len(f.Gate.Approvals(testUser)) > 0 {
		t.Error("a credential was read, or the user was asked, without a receipt")
	}
}

func TestACredentialReachesOnlyTheToolThatNeedsIt(t *testing.T) {
	f := newFixture(t)
	f.expect(request("echo", "x"), protocol.OutcomeOK)
	for text, outcome := range map[string]protocol.ToolOutcome{
		"leak": protocol.OutcomeOK, "leak-truncated": protocol.OutcomeOK, "leak-killed": protocol.OutcomeFailed,
		"refuse": protocol.OutcomeRefused,
	} {
		result := f.expect(request("login", text), outcome)
		wantContains(t, result.Stdout+result.Reason, "TOKEN=")
		seen := fmt.Sprint(result, f.receiptsOf(result.ID))
		if strings.Contains(seen, testCredential[:8]) || strings.Contains(seen, "\xff") {
			t.Errorf("%s: the caller or the audit log has the credential, or invalid UTF-8: %s", text, seen)
		}
	}
	if runs := f.workers.runs(); len(runs[0].Env) > 0 || !slices.Equal(runs[1].Env, []string{"TOKEN=" + testCredential}) {
		t.Errorf("the tools got %q and %q", runs[0].Env, runs[1].Env)
	}
	wantContains(t, f.expect(request("broken", "x"), protocol.OutcomeRefused).Reason, "MISSING")
	f.wantRuns(5)
}

func TestAnApprovedCallRunsOnceHoweverOftenItIsRepeated(t *testing.T) {
	f := newFixture(t)
	first := f.expect(request("deploy", "v1"), protocol.OutcomeAwaiting)
	second := f.expect(request("deploy", "v1"), protocol.OutcomeAwaiting)
	f.expect(protocol.ToolCall{ID: first.ID, WaitSeconds: new(0)}, protocol.OutcomeAwaiting)
	approvals := f.Gate.Approvals(testUser)
	if second.ID != first.ID || len(approvals) != 1 || approvals[0].Subject != "demo_deploy (additive): /bin/run v1" {
		t.Fatalf("got the calls %s and %s, and the approvals %+v", first.ID, second.ID, approvals)
	}
	f.wantRuns(0)

	f.answer(first.ID, protocol.VerdictAllow)
	repeat := request("deploy", "v1")
	repeat.WaitSeconds = nil
	wantContains(t, fmt.Sprint(f.expect(repeat, protocol.OutcomeOK).Warnings), "an earlier call")
	if result := f.expect(protocol.ToolCall{ID: first.ID}, protocol.OutcomeOK); result.Stdout != "v1" || len(result.Warnings) > 0 {
		t.Errorf("got %+v", result)
	}
	receipts := f.receiptsOf(first.ID)
	if summarize(receipts) != "call event, call allow, result event" || receipts[1].Detail["approver_from"] != "the test" {
		t.Errorf("got %+v", receipts)
	}

	// The result was delivered, so the same input is a new call, and needs a new approval.
	if f.expect(request("deploy", "v1"), protocol.OutcomeAwaiting).ID == first.ID {
		t.Error("a finished call was reused")
	}
	f.wantRuns(1)
}

func TestAResultIsOnlyForItsSessionAndOnlyForAnHour(t *testing.T) {
	f := newFixture(t)
	byID := protocol.ToolCall{ID: f.expect(request("echo", "x"), protocol.OutcomeOK).ID}
	_, err := f.gateway.Call(t.Context(), f.NewCaller(f.caller.Project), byID)
	_ = testenv.Refused(t, err, protocol.CodeNotFound)
	f.Advance(resultLifetime)
	f.expect(byID, protocol.OutcomeOK)
	f.Advance(time.Second)
	f.refused(byID, protocol.CodeNotFound)
}

func TestACallThatWaitedRunsOnlyIfAllIsStillInOrder(t *testing.T) {
	f := newFixture(t)
	allow := func(id string) { f.answer(id, protocol.VerdictAllow) }
	for i, c := range []struct {
		meanwhile func(id string)
		outcome   protocol.ToolOutcome
		reason    string
	}{
		{func(id string) { f.answer(id, protocol.VerdictDeny) }, protocol.OutcomeDenied, "the user said no"},
		{func(string) { f.Advance(time.Hour); f.Gate.Sweep() }, protocol.OutcomeDenied, "nobody answered"},
		{func(id string) { f.setPolicy(""); allow(id) }, protocol.OutcomeDenied, "the policy changed"},
		{func(id string) { f.install(testManifest + "# changed"); allow(id) }, protocol.OutcomeRefused, "its pack was changed"},
		{func(id string) { f.stopSession(); allow(id) }, protocol.OutcomeRefused, "the session is stopped"},
	} {
		f.setPolicy(testPolicy)
		id := f.expect(request("deploy", fmt.Sprint(i)), protocol.OutcomeAwaiting).ID
		c.meanwhile(id)
		wantContains(t, f.expect(protocol.ToolCall{ID: id}, c.outcome).Reason, c.reason)
	}
	f.wantRuns(0)
}

func (f *fixture) stopSession() {
	f.t.Helper()
	testenv.Check(f.t, f.server.Find(f.caller.Session).Stop(f.t.Context(), "the test stopped it"))
}

func TestACancelledCallStillRunsToItsEnd(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	req := request("deploy", "block")
	req.WaitSeconds = nil
	if _, err := f.gateway.Call(ctx, f.caller, req); !errors.Is(err, context.Canceled) {
		t.Fatalf("while waiting for the user: got %v", err)
	}
	id := f.Gate.Approvals(testUser)[0].ID
	f.answer(id, protocol.VerdictAllow)
	<-f.workers.blocked
	if _, err := f.gateway.Call(ctx, f.caller, protocol.ToolCall{ID: id}); !errors.Is(err, context.Canceled) {
		t.Fatalf("while the tool ran: got %v", err)
	}
	close(f.workers.unblock)
	f.expect(protocol.ToolCall{ID: id}, protocol.OutcomeOK)
}

func TestASessionIsLimited(t *testing.T) {
	f := newFixture(t)
	for i := range maxAwaiting {
		f.expect(request("deploy", fmt.Sprint(i)), protocol.OutcomeAwaiting)
	}
	f.refused(request("deploy", "one more"), protocol.CodeLimit)

	var running []func(protocol.ToolOutcome) protocol.ToolResult
	for range maxInProgress - maxAwaiting {
		running = append(running, f.start(t.Context(), f.caller, request("echo", "block")))
	}
	f.awaitCalls(maxInProgress)
	f.refused(request("echo", "one more"), protocol.CodeLimit)
	close(f.workers.unblock)
	for _, finish := range running {
		finish(protocol.OutcomeOK)
	}

	f.Advance(time.Minute)
	unknown := protocol.ToolCall{ID: "unknown"}
	for range callBurst {
		f.refused(unknown, protocol.CodeNotFound)
	}
	f.refused(unknown, protocol.CodeRateLimited)
	_, err := f.gateway.Call(t.Context(), f.NewCaller(f.caller.Project), unknown)
	_ = testenv.Refused(t, err, protocol.CodeNotFound)
	f.Advance(time.Second)
	f.expect(request("echo", "x"), protocol.OutcomeOK)
	if n := f.Count("limit", audit.Deny); n != 3 {
		t.Errorf("%d refusals have receipts, want 3", n)
	}
}

func TestAUsersOldestResultsAreDroppedFirst(t *testing.T) {
	g := &Gateway{Options: Options{Now: time.Now}}
	add := func(user string, n int, stdout string, endedAt time.Time) {
		for range n {
			c := &call{result: protocol.ToolResult{Stdout: stdout}, endedAt: endedAt}
			c.caller.Project.User = user
			g.calls = append(g.calls, c)
		}
	}
	add("many", 1, "", time.Time{})
	add("many", maxResults+1, "", time.Now())
	add("large", 2, strings.Repeat("x", maxResultBytes/2+1), time.Now())
	want := slices.Concat(g.calls[:1], g.calls[2:maxResults+2], g.calls[maxResults+3:])
	g.dropOldResults()
	if !slices.Equal(g.calls, want) {
		t.Errorf("%d calls are left, want %d", len(g.calls), len(want))
	}
}
