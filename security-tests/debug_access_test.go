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

// upWithMCP is up with a listener for MCP over HTTP.
func upWithMCP(t *testing.T, settings ...string) *carrel {
	return up(t, append(settings, "CARREL_MCP_LISTEN="+freeAddress(t))...)
}

func freeAddress(t *testing.T) string {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().String()
}

// bearer is a transport that adds a token, unless that is empty.
type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if b != "" {
		r.Header.Set("Authorization", "Bearer "+string(b))
	}
	return http.DefaultTransport.RoundTrip(r)
}

func overHTTP(url, token string) sdk.Transport {
	return &sdk.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: bearer(token)}, DisableStandaloneSSE: true}
}

func (c *carrel) mcpToken(tier protocol.Tier) protocol.MCPToken {
	return must(c.api.NewMCPToken(testCtx(c.t), c.ready.Session, protocol.NewMCPToken{Tier: tier}))(c.t)
}

func (c *carrel) httpAgent(tier protocol.Tier) agent {
	token := c.mcpToken(tier)
	return must(connectAgent(c.t, overHTTP(token.URL, token.Token)))(c.t)
}

// debugReceipts lists each call as "WHO TOOL OUTCOME".
func (c *carrel) debugReceipts() (calls []string) {
	for _, r := range must(c.api.Receipts(testCtx(c.t), client.ReceiptQuery{Action: "debug", Limit: 1000}))(c.t) {
		calls = append(calls, r.Detail["by"]+" "+r.Detail["tool"]+" "+r.Detail["outcome"])
	}
	return calls
}

func TestDebuggingOverHTTPNeedsItsTokenAndAGrant(t *testing.T) {
	t.Parallel()
	c := upWithMCP(t)
	c.copyShop("node")
	remote := c.httpAgent(protocol.TierFull)
	for _, tool := range []string{"debug_status", "list_processes", "debug_launch"} {
		remote.wantRefused(tool, with{}, "carrel debug grant")
	}
	if got := c.connect().run("carrel", "debug", "grant"); got.status == 0 {
		t.Errorf("the sandbox granted itself: %+v", got)
	}
	grantURL := c.ready.URL + "/api/sessions/" + c.ready.Session + "/debug-grant"
	request := must(http.NewRequestWithContext(testCtx(t), http.MethodPost, grantURL, strings.NewReader(`{"seconds":60}`)))(t)
	token := c.mcpToken(protocol.TierFull)
	for _, credential := range []string{token.Token, c.ready.Token} {
		reply, err := bearer(credential).RoundTrip(request)
		check(t, err)
		check(t, reply.Body.Close())
		if reply.StatusCode != http.StatusUnauthorized && reply.StatusCode != http.StatusForbidden {
			t.Errorf("a grant by a token that is not the user's got %s", reply.Status)
		}
		request.Body = must(request.GetBody())(t)
	}

	c.mustCLI("debug", "grant", "--for", "30m")
	for _, wrong := range []string{"", token.Token + "x", c.ready.APIToken, c.ready.Token} {
		if _, err := connectAgent(t, overHTTP(token.URL, wrong)); err == nil || !strings.Contains(err.Error(), "Unauthorized") {
			t.Errorf("with the token %.16q: %v", wrong, err)
		}
	}
	remote.callAndWait("debug_launch", with{"program": "shop.js"}).wantExit(true, "total 57")
	c.mustCLI("debug", "revoke")
	remote.wantRefused("get_output", with{}, "carrel debug grant")
	wantText(t, "the receipts", strings.Join(c.debugReceipts(), "\n"), "outside debug_launch forbidden",
		"outside debug_launch exited", "outside get_output forbidden")
}

func TestAReadOnlyTokenInspectsAStopAndRunsNothing(t *testing.T) {
	t.Parallel()
	c := upWithMCP(t)
	c.copyShop("node")
	c.mustCLI("debug", "grant")
	driver, reader := c.agent(t), c.httpAgent(protocol.TierRead)
	driver.mustCall("set_breakpoint", with{"path": "shop.js", "text": "adds"})
	pid := driver.callAndWait("debug_launch", with{"program": "shop.js"}).Program.PID
	reader.callAndWait("debug_wait", nil).wantStop("breakpoint", "adds", "price=10")

	const code = `require("fs").writeFileSync("ran", "")`
	forbidden := map[string]with{
		"evaluate": {"expression": code}, "set_breakpoint": {"path": "shop.js", "text": "calls", "condition": code},
		"debug_launch": {"program": "shop.js"}, "debug_attach": {"pid": pid}, "set_auto_attach": {"enabled": true},
		"remove_breakpoint": {"all": true}, "set_exception_breakpoints": {"mode": "all"},
		"debug_restart": {}, "debug_stop": {}, "debug_continue": {}, "debug_step": {}, "debug_pause": {},
	}
	for tool, arguments := range forbidden {
		reader.wantRefused(tool, arguments)
	}
	for _, tool := range must(driver.ListTools(testCtx(t), nil))(t).Tools {
		if _, runs := forbidden[tool.Name]; runs && tool.Annotations.ReadOnlyHint {
			t.Errorf("%s is marked as read-only", tool.Name)
		} else if tool.Name == "evaluate" && (!strings.HasPrefix(tool.Description, "DANGEROUS") || !*tool.Annotations.DestructiveHint) {
			t.Errorf("evaluate is not marked as dangerous: %+v", tool)
		}
	}
	state := toolResult[protocol.DebugState](reader, "debug_status", nil)
	if len(state.Programs) != 1 || state.Programs[0].Stop.Number != 1 || len(state.Breakpoints) != 1 ||
		c.connect().run("test", "-e", "ran").status == 0 {
		t.Errorf("something ran or moved: %+v", state)
	}
	if !c.hasReceipt("debug", "deny") && !c.hasReceipt("mcp", "deny") {
		t.Error("the refusals have no receipt")
	}
}

func TestAtTheEndOfAGrantTheDebuggerDetachesAndProgramsRunOn(t *testing.T) {
	t.Parallel()
	c := upWithMCP(t)
	in, remote := c.connect(), c.httpAgent(protocol.TierFull)
	c.mustCLI("debug", "grant")
	var answers []<-chan string
	var servers []shopServer
	for i, s := range shopLanguages[1:] {
		c.copyShop(s.language)
		server := shopServer{sandboxConn: in, port: 4000 + i}
		remote.callAndWait("debug_launch",
			with{"program": s.file, "args": []string{"serve", fmt.Sprint(server.port)}, "timeout_seconds": 0})
		eventually(t, "the shop to open", func() bool { return <-server.visit() != "" })
		remote.mustCall("set_breakpoint", with{"path": s.file, "text": "answers"})
		answers, servers = append(answers, server.visit()), append(servers, server)
		remote.callAndWait("debug_wait", with{"id": i + 1}).wantStop("breakpoint", "answers", "visits=2")
	}

	must(c.api.GrantDebugging(testCtx(t), c.ready.Session, time.Second))(t)
	for i, server := range servers {
		wantText(t, "the held answer", <-answers[i], "visit 2")
		wantText(t, "the next answer", <-server.visit(), "visit 3")
	}
	remote.wantRefused("debug_status", nil, "carrel debug grant")
	var state protocol.DebugState
	eventually(t, "the debugger to detach", func() bool {
		check(t, c.api.Debug(testCtx(t), c.ready.Session, "debug_status", with{}, &state))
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
	c.copyShop("node")
	a := c.agent(t)
	a.wantRefused("set_breakpoint", with{"path": "shop.js", "text": "adds", "condition": "true"}, "breakpoint is not allowed")
	a.wantRefused("set_breakpoint", with{"path": "shop.js", "text": "adds", "log": "{sum}"}, "breakpoint is not allowed")
	a.wantRefused("set_auto_attach", with{"enabled": true}, "attach is not allowed")
	a.wantRefused("debug_attach", with{"pid": c.connect().startShop("node shop.js", 4000).pid}, "attach is not allowed")
	a.mustCall("set_breakpoint", with{"path": "shop.js", "text": "adds"})
	a.callAndWait("debug_launch", with{"program": "shop.js"}).wantStop("breakpoint", "adds")

	answered := func(expression string, answer ...string) error {
		done := make(chan error, 1)
		go func() { done <- a.call("evaluate", with{"expression": expression}, nil) }()
		var pending []protocol.Approval
		eventually(t, "the prompt", func() bool {
			pending = must(c.api.Approvals(testCtx(t)))(t)
			return len(pending) == 1
		})
		wantText(t, "the prompt", c.mustCLI("approvals", "ls"), expression)
		c.mustCLI(slices.Concat([]string{"approvals"}, answer, []string{pending[0].ID})...)
		return <-done
	}
	if answered("sum += 100", "deny") == nil {
		t.Error("a denied expression ran")
	}
	check(t, answered("sum += 1", "allow", "--scope", "once"))
	check(t, answered("sum += 1", "allow", "--scope", "session"))
	if got := toolResult[protocol.DebugVariable](a, "evaluate", with{"expression": "sum"}); got.Value != "2" {
		t.Errorf("got %+v, want each allowed expression to have run once", got)
	}
	c.mustCLI("debug", "revoke")
	check(t, answered("price", "allow"))
}

func TestTheDebuggerLetsGoWhenTheServerIsKilled(t *testing.T) {
	t.Parallel()
	c := serve(t)
	c.copyShop("python")
	a, server := c.agent(t), c.connect().startShop("python3 shop.py", 4000)
	a.mustCall("set_breakpoint", with{"path": "shop.py", "text": "answers"})
	a.mustCall("debug_attach", with{"pid": server.pid})
	server.visit()
	a.callAndWait("debug_wait", nil).wantStop("breakpoint", "answers")
	c.server.stop(t, syscall.SIGKILL)
	c.startServe()
	server.sandboxConn = c.connect()
	wantText(t, "the next answer", <-server.visit(), "visit 3")
	server.wantNoDebugger()
}
