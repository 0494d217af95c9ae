package securitytests

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestAPackThatIsUnsignedAlteredOrUntrustedIsRefused(t *testing.T) {
	t.Parallel()
	g := up(t).withProbe(allowAll)
	key := must(filepath.Glob(g.toolsPath("trusted/*.pub")))(t)[0]
	manifest := g.toolsPath("packs/probe/pack.yaml")
	for file, words := range map[string]string{
		g.toolsPath("packs/probe/pack.sig"): "not signed", key: "not trusted", manifest: "changed, added or removed",
	} {
		g.tool(0, "run", "probe_say")
		content := must(os.ReadFile(file))(t)
		check(t, os.Remove(file))
		if file == manifest {
			check(t, os.WriteFile(file, []byte(strings.Replace(string(content), "destructive", "read-only", 1)), 0o644))
		}
		wantText(t, "the refusal", g.tool(125, "run", "probe_say").Reason, "the pack probe is refused", words)
		wantText(t, "the operator's list", g.mustCLI("pack", "ls"), words)
		listed := g.in.run("carrel", "tool", "ls")
		if strings.Contains(listed.stdout, "probe_") || !strings.Contains(listed.stderr, words) {
			t.Errorf("the agent's list is %+v", listed)
		}
		check(t, os.WriteFile(file, content, 0o644))
	}
	check(t, os.Remove(filepath.Join(g.home, "probe", "pack.sig")))
	wantText(t, "installing it", g.cli("pack", "install", "probe").stderr, "not signed")
}

func TestACarelessPolicyAllowsNoDestructiveCall(t *testing.T) {
	t.Parallel()
	g := up(t).withProbe(allowAll)
	const wipe = "code=import os; os.remove('/workspace/file')"
	g.in.sh("touch file")
	for _, rule := range []string{"tool: '*'", "tool: 'probe_w*'", "class: destructive", "when: 'true'", "user: local"} {
		g.setPolicy("rules: [{name: careless, verdict: allow, " + rule + "}]")
		wantText(t, rule, g.tool(77, "run", "probe_wipe", wipe).Reason, `"careless"`, "a rule that names it")
	}
	// A mistake in the policy changes nothing, even over a restart.
	g.setPolicy("rules:\n  - {name: named, verdict: allow, tool: probe_wipe}\n  - {name: typo, verdict: deny, tools: probe_wipe}")
	g.server.stop(t, syscall.SIGKILL)
	g.startUp()
	g.in = g.connect()
	wantText(t, "the warning", g.tool(0, "run", "probe_say").Warnings[0], "last good policy", "policy.yaml:3", `"tools"`)
	g.server.awaitLog(t, "last good policy")
	g.tool(77, "run", "probe_wipe", wipe)

	g.setPolicy("rules: [{name: named, verdict: allow, tool: probe_wipe}]")
	g.tool(0, "run", "--dry-run", "probe_wipe", wipe)
	g.in.sh("test -e file")
	if got := g.tool(0, "run", "probe_wipe", wipe); got.Rule != "named" || g.in.sh("ls") != "" {
		t.Errorf("a rule that names it gave %+v", got)
	}
}

func TestAnAgentCannotApproveItsOwnCallWhichRunsOnceAsItWasShown(t *testing.T) {
	t.Parallel()
	g := up(t, "CARREL_TOOLS_WAIT=0s").withProbe("rules: [{name: asking, verdict: ask}]")
	call := []string{"run", "probe_write", "code=open('/workspace/runs', 'a').write('x')"}
	first, other := g.tool(75, call...), g.tool(75, "run", "probe_write", "code=open('/workspace/runs', 'a').write('other')")
	if again := g.tool(75, call...); again.ID != first.ID || other.ID == first.ID {
		t.Fatalf("the same call is %s and %s, and another %s", first.ID, again.ID, other.ID)
	}
	asked := must(g.api.Approvals(testCtx(t)))(t)
	want := "probe_write (mutating): /usr/bin/python3 -I -\n< open('/workspace/runs', 'a').write('x')"
	if len(asked) != 2 || asked[0].Subject != want {
		t.Fatalf("the user is asked %+v", asked)
	}

	allow := protocol.Answer{Verdict: protocol.VerdictAllow}
	for _, argv := range [][]string{
		{"approvals", "allow", first.ID}, {"tool", "run", "approve", "id=" + first.ID}, {"policy", "check"}, {"pack", "trust", "x"},
	} {
		if got := g.in.run(append([]string{"carrel"}, argv...)...); got.status != 2 {
			t.Errorf("carrel %q in the sandbox gave %+v", argv, got)
		}
	}
	if got := g.in.run("curl", "-sS", "-X", http.MethodPost, g.ready.URL+"/api/approvals/"+first.ID); got.status == 0 {
		t.Errorf("the sandbox reached the API: %+v", got)
	}
	if must(client.New(g.ready.URL, g.ready.Token))(t).Answer(testCtx(t), first.ID, allow) == nil {
		t.Error("the session's token answered")
	}
	if g.api.Answer(testCtx(t), first.ID, protocol.Answer{Verdict: protocol.VerdictAllow, Scope: protocol.ScopeProject}) == nil {
		t.Error("an approval became a rule")
	}
	g.tool(75, "result", first.ID)
	g.in.sh("test ! -e runs")

	// Nobody is waiting for it, and it runs.
	g.mustCLI("approvals", "allow", first.ID)
	eventually(t, "the call to run", func() bool { return g.in.run("test", "-s", "runs").status == 0 })
	retried := g.tool(0, call...)
	if retried.ID != first.ID || !strings.Contains(strings.Join(retried.Warnings, ""), "earlier call") ||
		g.api.Answer(testCtx(t), first.ID, allow) == nil {
		t.Errorf("a retry gave %+v, or the approval could be used again", retried)
	}
	next := g.tool(75, call...)
	g.mustCLI("approvals", "deny", next.ID)
	wantText(t, "a denial", g.tool(77, "result", "--wait", "1m", next.ID).Reason, "the user said no")

	// An approval does not outweigh a policy that has changed since.
	g.setPolicy("rules: [{name: asking, verdict: ask}, {name: frozen, verdict: deny, class: mutating}]")
	g.mustCLI("approvals", "allow", other.ID)
	wantText(t, "a late denial", g.tool(77, "result", "--wait", "1m", other.ID).Reason, `"frozen"`)
	if runs := g.in.sh("cat runs"); runs != "x" {
		t.Errorf("the calls wrote %q", runs)
	}

	g.tool(75, "run", "probe_say")
	g.server.stop(t, syscall.SIGKILL)
	g.startUp()
	if left := must(g.api.Approvals(testCtx(t)))(t); len(left) > 0 || len(g.containersOf("worker-write")) > 0 {
		t.Errorf("a restart left a worker, or %+v", left)
	}
	for _, r := range g.receiptsOf(first.ID) {
		if r.Action == "tool.result" && r.Detail["approver"] == "local" && r.Detail["approver_from"] == "operator" {
			return
		}
	}
	t.Errorf("no receipt names the approver: %+v", g.receiptsOf(first.ID))
}

func TestEveryCallOfAToolHasItsReceipts(t *testing.T) {
	t.Parallel()
	g := up(t, "CARREL_TOOLS_JAIL=optional").withProbe("rules: [{name: reading, verdict: allow, class: read-only}]")
	g.server.awaitLog(t, "tools.jail is optional")
	for outcome, got := range map[string]protocol.ToolResult{
		"unknown": g.tool(2, "run", "probe_other", "word=a"), "invalid": g.tool(2, "run", "probe_say", "word=-e"),
		"denied": g.tool(77, "run", "probe_write", "code=word"),
	} {
		r := g.receiptsOf(got.ID)
		if len(r) != 1 || r[0].Verdict != "deny" || r[0].Detail["outcome"] != outcome || !strings.Contains(r[0].Detail["input"], "word") {
			t.Errorf("%s: got %+v", outcome, r)
		}
	}
	r := g.receiptsOf(g.tool(1, "run", "probe_none", "code=exit(77)").ID)
	if len(r) != 2 || r[0].Action != "tool.call" || r[1].Action != "tool.result" {
		t.Fatalf("got %+v", r)
	}
	before, after := r[0].Detail, r[1].Detail
	for key, want := range map[string]string{
		"input": `{"code":"exit(77)"}`, "rule": "reading", "credentials": "stored:PROBE_TOKEN", "jail_opt_out": "true",
		"binary_sha256": g.in.sh("sha256sum /usr/bin/python3 | cut -c-64"), "jail_sha256": after["jail_sha256"],
	} {
		if before[key] != want || want == "" {
			t.Errorf("%s is %q, and not %q", key, before[key], want)
		}
	}
	wantText(t, "the outcome", after["outcome"]+after["exit"]+" "+after["enforced"],
		"failed77", "sha256", "landlock-v", "seccomp", "loader-guard")
	wantText(t, "the check", g.mustCLI("receipts", "verify"), "intact")
}
