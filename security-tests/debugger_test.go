package securitytests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// with is a tool's arguments.
type with = map[string]any

// agent is a real MCP client.
type agent struct {
	t *testing.T
	*sdk.ClientSession
}

func connectAgent(t *testing.T, transport sdk.Transport) (agent, error) {
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(testCtx(t), transport, nil)
	if err == nil {
		t.Cleanup(func() { _ = session.Close() })
	}
	return agent{t, session}, err
}

// agent runs "carrel mcp" in the sandbox.
func (c *carrel) agent(t *testing.T) agent {
	t.Helper()
	server := c.command(context.Background(), "exec", "--", "carrel", "mcp")
	server.Env = slices.Concat(c.env,
		[]string{"CARREL_URL=" + c.ready.URL, "CARREL_TOKEN=" + c.ready.APIToken, "CARREL_SESSION=" + c.ready.Session})
	return must(connectAgent(t, &sdk.CommandTransport{Command: server}))(t)
}

// call calls a tool, and returns a refusal as an error. A program that fails to start gives a result, not a refusal.
func (a agent) call(tool string, arguments with, result any) error {
	got, err := a.CallTool(testCtx(a.t), &sdk.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return err
	}
	if got.StructuredContent == nil {
		return errors.New(got.Content[0].(*sdk.TextContent).Text)
	}
	return json.Unmarshal(must(json.Marshal(got.StructuredContent))(a.t), &struct{ Untrusted any }{result})
}

func toolResult[T any](a agent, tool string, arguments with) (result T) {
	a.t.Helper()
	if err := a.call(tool, arguments, &result); err != nil {
		a.t.Fatalf("%s %v: %v", tool, arguments, err)
	}
	return result
}

func (a agent) mustCall(tool string, arguments with) {
	a.t.Helper()
	toolResult[any](a, tool, arguments)
}

func (a agent) wantRefused(tool string, arguments with, because ...string) {
	a.t.Helper()
	if err := a.call(tool, arguments, nil); err == nil {
		a.t.Errorf("%s %v was not refused", tool, arguments)
	} else {
		wantText(a.t, tool, err.Error(), because...)
	}
}

// report is a protocol.DebugReport that can be checked.
type report struct {
	t *testing.T
	protocol.DebugReport
}

// callAndWait calls a tool that waits for the program to stop or exit.
func (a agent) callAndWait(tool string, arguments with) report {
	a.t.Helper()
	timeout := int(waitTimeout.Seconds()) - 5
	waiting := with{"timeout_seconds": timeout}
	maps.Copy(waiting, arguments)
	got := toolResult[protocol.DebugReport](a, tool, waiting)
	// With an empty build cache and other tests running, compiling a Go program can outlast one wait.
	if got.Program.State == protocol.ProgramStarting && arguments["timeout_seconds"] == nil {
		got = toolResult[protocol.DebugReport](a, "debug_wait", with{"id": got.Program.ID, "timeout_seconds": timeout})
	}
	return report{a.t, got}
}

func (r report) String() string { return string(must(json.MarshalIndent(r.DebugReport, "", " "))(r.t)) }

// wantStop wants a stop on the line that has some text, with locals given as NAME=VALUE.
func (r report) wantStop(reason, text string, locals ...string) report {
	r.t.Helper()
	stop := r.Program.Stop
	isWantedLine := func(l protocol.SourceLine) bool { return l.Line == stop.Place.Line && strings.Contains(l.Text, text) }
	if stop == nil || stop.Reason != reason || !slices.ContainsFunc(r.Source, isWantedLine) {
		r.t.Fatalf("want a stop for a %s at %q, got %v", reason, text, r)
	}
	for _, local := range locals {
		if name, value, _ := strings.Cut(local, "="); r.local(name).Value != value {
			r.t.Fatalf("want %s, got %v", local, r)
		}
	}
	return r
}

func (r report) local(name string) protocol.DebugVariable {
	r.t.Helper()
	if r.Locals != nil {
		for _, v := range r.Locals.Variables {
			if v.Name == name {
				return v
			}
		}
	}
	r.t.Fatalf("no local is named %s: %v", name, r)
	return protocol.DebugVariable{}
}

func (r report) wantExit(cleanly bool, output ...string) report {
	r.t.Helper()
	if code := r.Program.ExitCode; r.Program.State != protocol.ProgramExited || code == nil || cleanly != (*code == 0) {
		r.t.Fatalf("want an exit (clean: %v), got %v", cleanly, r)
	}
	wantText(r.t, "the output", r.Output, output...)
	return r
}

// reset removes all breakpoints and stops every program.
func (a agent) reset() {
	a.t.Helper()
	a.mustCall("remove_breakpoint", with{"all": true})
	a.mustCall("set_exception_breakpoints", with{"mode": "none"})
	a.mustCall("set_auto_attach", with{"enabled": false})
	for _, p := range toolResult[protocol.DebugState](a, "debug_status", nil).Programs {
		a.mustCall("debug_stop", with{"id": p.ID})
	}
}

// copyShop copies a folder of testdata/debug into the project. A name loses the ending .txt.
func (c *carrel) copyShop(folder string) {
	c.t.Helper()
	from := os.DirFS(filepath.Join("testdata", "debug", folder))
	for _, name := range must(fs.Glob(from, "*"))(c.t) {
		to := filepath.Join(c.project, strings.TrimSuffix(name, ".txt"))
		check(c.t, os.WriteFile(to, must(fs.ReadFile(from, name))(c.t), 0o644))
		check(c.t, os.Chown(to, sandboxUID(), -1))
	}
}

// shopServer is a program that counts its visits, and that no debugger has started.
type shopServer struct {
	sandboxConn
	pid, port int
}

func (in sandboxConn) startShop(command string, port int) shopServer {
	in.t.Helper()
	pid := must(strconv.Atoi(in.sh(fmt.Sprintf("setsid %s serve %d >/tmp/shop.log 2>&1 </dev/null & echo $!", command, port))))(in.t)
	s := shopServer{in, pid, port}
	eventually(in.t, "the shop to open", func() bool { return <-s.visit() != "" })
	return s
}

// visit sends the shop a request in the background. The channel gets the response's body.
func (s shopServer) visit() <-chan string {
	answer, ctx := make(chan string, 1), testCtx(s.t)
	go func() {
		var body strings.Builder
		_, _ = s.Exec(ctx, client.Command{Argv: []string{"curl", "-s", fmt.Sprint("127.0.0.1:", s.port)}, Stdout: &body})
		answer <- body.String()
	}()
	return answer
}

// wantNoDebugger waits until no debugger runs and no process is traced.
func (in sandboxConn) wantNoDebugger() {
	in.t.Helper()
	const script = `ps -eo pid,args | grep -E '[d]lv dap|[d]ebugpy/adapter|[g]db |[c]arrel debugger|[.]carrel/debug'
		grep -sE '^TracerPid:\s+[1-9]' /proc/[0-9]*/status; true`
	var left string
	defer func() {
		if left != "" {
			in.t.Log("left behind:", left)
		}
	}()
	eventually(in.t, "the debuggers to go", func() bool {
		left = in.run("sh", "-c", script).stdout
		return left == ""
	})
}
