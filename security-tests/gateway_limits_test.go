package securitytests

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestOnlySoManyCallsOfAToolWaitForTheUser(t *testing.T) {
	t.Parallel()
	const policy = "rules: [{name: asking, verdict: ask, tool: probe_none}, {name: saying, verdict: allow, tool: probe_say}]"
	g := up(t, "CARREL_TOOLS_WAIT=0s").withProbe(policy)
	var last protocol.ToolResult
	for i := range 5 {
		last = g.tool(75, "run", "probe_none", fmt.Sprint("code=", i))
	}
	wantText(t, "one more", g.in.run("carrel", "tool", "run", "probe_none", "code=5").stderr, "5 calls of tools wait for the user")
	g.tool(75, "run", "probe_none", "code=4")
	g.tool(0, "run", "probe_say")
	g.mustCLI("approvals", "deny", last.ID)
	g.tool(77, "result", "--wait", "1m", last.ID)
	g.tool(75, "run", "probe_none", "code=5")
}

func TestTheCallsOfAToolThatWaitFitInOneMessage(t *testing.T) {
	t.Parallel()
	g := up(t, "CARREL_TOOLS_WAIT=0s").withProbe("rules: [{name: asking, verdict: ask}]")
	var refusal error
	for i := range 5 {
		// Each of these lines takes nine bytes, once it is shown and is in JSON.
		input := map[string]any{"code": fmt.Sprint(i, strings.Repeat("\n", 32000))}
		_, refusal = g.api.CallTool(testCtx(t), g.ready.Session, protocol.ToolCall{Tool: "probe_none", Input: input})
	}
	wantText(t, "the last call", fmt.Sprint(refusal), "wait for an answer")
	if size := len(must(json.Marshal(must(g.api.Approvals(testCtx(t)))(t)))(t)); size > protocol.MaxControlMessage {
		t.Errorf("the approvals take %d bytes", size)
	}
	g.tool(75, "run", "probe_say")
}

func TestOnlySoManyCallsOfAToolQueueAndEachIsJudgedAgain(t *testing.T) {
	t.Parallel()
	g := up(t).withProbe(allowAll)
	g.tool(0, "run", "probe_read", "code=pass")
	const limit = 16
	call := protocol.ToolCall{Tool: "probe_read", Words: []string{"code=import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"}}
	outcomes := make(chan string, limit+1)
	for range limit + 1 {
		go func() {
			if result, err := g.api.CallTool(testCtx(t), g.ready.Session, call); err != nil {
				outcomes <- err.Error()
			} else {
				outcomes <- string(result.Outcome)
			}
		}()
	}
	wantText(t, "the first answer", <-outcomes, "16 calls of tools are in progress")
	eventually(t, "one call to start", func() bool {
		return len(must(g.engine.ContainerTop(testCtx(t), g.containersOf("worker-read")[0], nil))(t).Processes) > 1
	})
	g.setPolicy("rules: []")
	g.in.sh("touch go")
	counts := map[string]int{}
	for range limit {
		counts[<-outcomes]++
	}
	if counts["ok"] != 1 || counts["denied"] != limit-1 {
		t.Errorf("the outcomes were %v", counts)
	}
}

func TestTheLeastRecentlyUsedWorkerIsRemovedAtTheLimit(t *testing.T) {
	t.Parallel()
	g := up(t).withProbe(allowAll)
	const limit = 8
	record := g.toolsPath("packs/probe.json")
	var workers []string
	for range limit + 1 {
		// Each state of a pack has a worker of its own.
		check(t, os.WriteFile(record, append(must(os.ReadFile(record))(t), '\n'), 0o644))
		workers = append(workers, g.receiptsOf(g.tool(0, "run", "probe_say").ID)[0].Detail["container"])
	}
	if left := g.containersOf("worker"); !slices.Equal(slices.Sorted(slices.Values(left)), slices.Sorted(slices.Values(workers[1:]))) {
		t.Errorf("of %q there are %q", workers, left)
	}
}

func TestAToolsWholeOutputArrives(t *testing.T) {
	t.Parallel()
	g := up(t).withProbe(allowAll)
	// JSON takes six bytes for each of these.
	got := g.tool(0, "run", "probe_offline", `code=import sys; sys.stdout.write("\1" * 2**20); sys.stderr.write("<" * 2**21)`)
	if len(got.Stdout) != 1<<20 || len(got.Stderr) != 1<<20 || !got.Truncated {
		t.Errorf("got %d and %d bytes", len(got.Stdout), len(got.Stderr))
	}
}

func TestAReadOnlyTokenHasNoneOfAPacksTools(t *testing.T) {
	t.Parallel()
	g := upWithMCP(t).withProbe(allowAll)
	earlier := g.tool(0, "run", "probe_say", "word=spoken").ID
	for _, tier := range []protocol.Tier{protocol.TierRead, protocol.TierFull} {
		token := g.mcpToken(tier)
		for request, sign := range map[string]string{
			`"tools/list"`: "probe_say",
			`"tools/call","params":{"name":"probe_say","arguments":{"word":"spoken"}}`:                                 "spoken",
			`"tools/call","params":{"name":"carrel.gateway","arguments":{"tool":"probe_say","words":["word=spoken"]}}`: "spoken",
			`"tools/call","params":{"name":"tool_result","arguments":{"id":"` + earlier + `"}}`:                        "spoken",
		} {
			message := strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":` + request + "}")
			r := must(http.NewRequestWithContext(testCtx(t), http.MethodPost, token.URL, message))(t)
			r.Header = http.Header{
				"Authorization": {"Bearer " + token.Token}, "Content-Type": {"application/json"},
				"Accept": {"application/json, text/event-stream"},
			}
			reply, err := http.DefaultClient.Do(r)
			check(t, err)
			body := string(must(io.ReadAll(reply.Body))(t))
			check(t, reply.Body.Close())
			if strings.Contains(body, sign) != (tier == protocol.TierFull) {
				t.Errorf("%s with a %s token gave %.300s", request, tier, body)
			}
		}
	}
}

func TestAToolThatWritesHoldsUpNoRestoreAndAStoppedSessionRunsNone(t *testing.T) {
	t.Parallel()
	g := up(t, "CARREL_TOOLS_WAIT=0s").withProbe("rules: [{name: asking, verdict: ask}]")
	checkpoint := g.mustCLI("checkpoint", "new")
	writer := g.tool(75, "run", "probe_write", "code=import time; open('begun', 'w'); time.sleep(100)")
	late := g.tool(75, "run", "probe_say")
	g.mustCLI("approvals", "allow", writer.ID)
	eventually(t, "the tool to begin", func() bool { return g.in.run("test", "-e", "begun").status == 0 })
	wantText(t, "a restore", g.cli("checkpoint", "restore", checkpoint).stderr, "is writing to the project")

	other := g.mustCLI("session", "new", g.project)
	g.mustCLI("session", "stop", g.ready.Session)
	g.mustCLI("approvals", "allow", late.ID)
	result := func(id string) commandResult { return g.cli("tool", "result", "--session", g.ready.Session, id) }
	wantText(t, "a call of the stopped session", result(late.ID).stderr, "the session is stopped")
	g.mustCLI("session", "stop", other)
	wantText(t, "the tool that was writing", result(writer.ID).stderr, "its worker ended before it did")
	wantText(t, "a restore", g.mustCLI("checkpoint", "restore", "--session", other, checkpoint), "Removed: 1")
}
