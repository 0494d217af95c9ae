package securitytests

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// upWithMCP also listens for agents outside.
func upWithMCP(t *testing.T, settings ...string) *carrel {
	free := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	check(t, free.Close())
	return up(t, append(settings, "CARREL_MCP_LISTEN="+free.Addr().String())...)
}

// bearer is a transport that adds a token, unless that is empty.
type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r = r.Clone(r.Context()); b != "" {
		r.Header.Set("Authorization", "Bearer "+string(b))
	}
	return http.DefaultTransport.RoundTrip(r)
}

func overHTTP(url, token string) sdk.Transport {
	return &sdk.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: bearer(token)}, DisableStandaloneSSE: true}
}

func (c *carrel) mcpToken(tier protocol.Tier) protocol.MCPToken {
	return must(c.api.NewMCPToken(bounded(c.t), c.ready.Session, protocol.NewMCPToken{Tier: tier}))(c.t)
}

func (c *carrel) outsider(tier protocol.Tier) agent {
	token := c.mcpToken(tier)
	return must(connectAgent(c.t, overHTTP(token.URL, token.Token)))(c.t)
}

// debugReceipts lists each call as "WHO TOOL OUTCOME".
func (c *carrel) debugReceipts() (calls []string) {
	for _, r := range must(c.api.Receipts(bounded(c.t), client.ReceiptQuery{Action: "debug", Limit: 1000}))(c.t) {
		calls = append(calls, r.Detail["by"]+" "+r.Detail["tool"]+" "+r.Detail["outcome"])
	}
	return calls
}

func TestDebuggingOverHTTPNeedsItsTokenAndAGrant(t *testing.T) {
	t.Parallel()
	c := upWithMCP(t)
	c.plant("node")
	outsider := c.outsider(protocol.TierFull)
	for _, tool := range []string{"debug_status", "list_processes", "debug_launch"} {
		outsider.refused(tool, with{}, "carrel debug grant")
	}
	if got := c.enter().run("carrel", "debug", "grant"); got.status == 0 {
		t.Errorf("the sandbox granted itself: %+v", got)
	}
	request := must(http.NewRequestWithContext(bounded(t), http.MethodPost, c.ready.URL+"/api/sessions/"+c.ready.Session+"/debug-grant", strings.NewReader(`{"seconds":60}`)))(t)
	token := c.mcpToken(protocol.TierFull)
	for _, credential := range []string{token.Token, c.ready.Token} {
		reply, err := bearer(credential).RoundTrip(request)
		check(t, err)
		if check(t, reply.Body.Close()); reply.StatusCode != http.StatusUnauthorized && reply.StatusCode != http.StatusForbidden {
			t.Errorf("a grant by a token that is not the user's got %s", reply.Status)
		}
		request.Body = must(request.GetBody())(t)
	}

	c.line("debug", "grant", "--for", "30m")
	for _, wrong := range []string{"", token.Token + "x", c.ready.APIToken, c.ready.Token} {
		if _, err := connectAgent(t, overHTTP(token.URL, wrong)); err == nil || !strings.Contains(err.Error(), "Unauthorized") {
			t.Errorf("with the token %.16q: %v", wrong, err)
		}
	}
	outsider.drive("debug_launch", with{"program": "shop.js"}).exited(true, "total 57")
	c.line("debug", "revoke")
	outsider.refused("get_output", with{}, "carrel debug grant")
	wantText(t, "the receipts", strings.Join(c.debugReceipts(), "\n"), "outside debug_launch forbidden", "outside debug_launch exited", "outside get_output forbidden")
}

func TestAReadOnlyTokenInspectsAStopAndRunsNothing(t *testing.T) {
	t.Parallel()
	c := upWithMCP(t)
	c.plant("node")
	c.line("debug", "grant")
	driver, reader := c.agent(t), c.outsider(protocol.TierRead)
	driver.do("set_breakpoint", with{"path": "shop.js", "text": "adds"})
	pid := driver.drive("debug_launch", with{"program": "shop.js"}).Program.PID
	reader.drive("debug_wait", nil).at("breakpoint", "adds", "price=10")

	const code = `require("fs").writeFileSync("ran", "")`
	forbidden := map[string]with{
		"evaluate": {"expression": code}, "set_breakpoint": {"path": "shop.js", "text": "calls", "condition": code}, "debug_launch": {"program": "shop.js"},
		"debug_attach": {"pid": pid}, "set_auto_attach": {"enabled": true}, "remove_breakpoint": {"all": true}, "set_exception_breakpoints": {"mode": "all"},
		"debug_restart": {}, "debug_stop": {}, "debug_continue": {}, "debug_step": {}, "debug_pause": {},
	}
	for tool, arguments := range forbidden {
		reader.refused(tool, arguments)
	}
	for _, tool := range must(driver.ListTools(bounded(t), nil))(t).Tools {
		if _, runs := forbidden[tool.Name]; runs && tool.Annotations.ReadOnlyHint {
			t.Errorf("%s is marked as read-only", tool.Name)
		} else if tool.Name == "evaluate" && (!strings.HasPrefix(tool.Description, "DANGEROUS") || !*tool.Annotations.DestructiveHint) {
			t.Errorf("evaluate is not marked as dangerous: %+v", tool)
		}
	}
	state := use[protocol.DebugState](reader, "debug_status", nil)
	if len(state.Programs) != 1 || state.Programs[0].Stop.Number != 1 || len(state.Breakpoints) != 1 || c.enter().run("test", "-e", "ran").status == 0 {
		t.Errorf("something ran or moved: %+v", state)
	}
	if !c.hasReceipt("debug", "deny") && !c.hasReceipt("mcp", "deny") {
		t.Error("the refusals have no receipt")
	}
}

func TestAtTheEndOfAGrantTheDebuggerDetachesAndProgramsRunOn(t *testing.T) {
	t.Parallel()
	c := upWithMCP(t)
	in, outsider := c.enter(), c.outsider(protocol.TierFull)
	c.line("debug", "grant")
	var answers []<-chan string
	var servers []shopServer
	for i, s := range shops[1:] {
		c.plant(s.language)
		server := shopServer{inside: in, port: 4000 + i}
		outsider.drive("debug_launch", with{"program": s.file, "args": []string{"serve", fmt.Sprint(server.port)}, "timeout_seconds": 0})
		eventually(t, "the shop to open", func() bool { return <-server.visit() != "" })
		outsider.do("set_breakpoint", with{"path": s.file, "text": "answers"})
		answers, servers = append(answers, server.visit()), append(servers, server)
		outsider.drive("debug_wait", with{"id": i + 1}).at("breakpoint", "answers", "visits=2")
	}

	must(c.api.GrantDebugging(bounded(t), c.ready.Session, time.Second))(t)
	for i, server := range servers {
		wantText(t, "the held answer", <-answers[i], "visit 2")
		wantText(t, "the next answer", <-server.visit(), "visit 3")
	}
	outsider.refused("debug_status", nil, "carrel debug grant")
	var state protocol.DebugState
	eventually(t, "the debugger to detach", func() bool {
		check(t, c.api.Debug(bounded(t), c.ready.Session, "debug_status", with{}, &state))
		return !slices.ContainsFunc(state.Programs, func(p protocol.DebugProgram) bool { return p.State != protocol.ProgramDetached })
	})
	if state.GrantEnds != nil || len(state.Breakpoints) > 0 {
		t.Errorf("some of the grant is left: %+v", state)
	}
	in.wantNoDebugger()
}

func TestWhatRunsCodeInADebuggerPassesTheGate(t *testing.T) {
	t.Parallel()
	c := up(t, "CARREL_DEBUG_ASK=evaluate", "CARREL_DEBUG_DENY=attach,breakpoint")
	c.plant("node")
	a := c.agent(t)
	a.refused("set_breakpoint", with{"path": "shop.js", "text": "adds", "condition": "true"}, "breakpoint is not allowed")
	a.refused("set_breakpoint", with{"path": "shop.js", "text": "adds", "log": "{sum}"}, "breakpoint is not allowed")
	a.refused("set_auto_attach", with{"enabled": true}, "attach is not allowed")
	a.refused("debug_attach", with{"pid": c.enter().startShop("node shop.js", 4000).pid}, "attach is not allowed")
	a.do("set_breakpoint", with{"path": "shop.js", "text": "adds"})
	a.drive("debug_launch", with{"program": "shop.js"}).at("breakpoint", "adds")

	answered := func(expression string, answer ...string) error {
		done := make(chan error, 1)
		go func() { done <- a.try("evaluate", with{"expression": expression}, nil) }()
		var pending []protocol.Approval
		eventually(t, "the prompt", func() bool {
			pending = must(c.api.Approvals(bounded(t)))(t)
			return len(pending) == 1
		})
		wantText(t, "the prompt", c.line("approvals", "ls"), expression)
		c.line(slices.Concat([]string{"approvals"}, answer, []string{pending[0].ID})...)
		return <-done
	}
	if answered("sum += 100", "deny") == nil {
		t.Error("a denied expression ran")
	}
	check(t, answered("sum += 1", "allow", "--scope", "once"))
	check(t, answered("sum += 1", "allow", "--scope", "session"))
	if got := use[protocol.DebugVariable](a, "evaluate", with{"expression": "sum"}); got.Value != "2" {
		t.Errorf("got %+v, want each allowed expression to have run once", got)
	}
	c.line("debug", "revoke")
	check(t, answered("price", "allow"))
}

func TestTheDebuggerLetsGoWhenTheServerIsKilled(t *testing.T) {
	t.Parallel()
	c := serve(t)
	c.plant("python")
	a, server := c.agent(t), c.enter().startShop("python3 shop.py", 4000)
	a.do("set_breakpoint", with{"path": "shop.py", "text": "answers"})
	a.do("debug_attach", with{"pid": server.pid})
	server.visit()
	a.drive("debug_wait", nil).at("breakpoint", "answers")
	c.server.end(t, syscall.SIGKILL)
	c.startServe()
	server.inside = c.enter()
	wantText(t, "the next answer", <-server.visit(), "visit 3")
	server.wantNoDebugger()
}
