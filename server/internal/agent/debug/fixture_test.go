//go:build linux

package debug

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/sandboxtest"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/internal/testenv/sessiontest"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	testUser   = "local"
	testSource = "first\nsecond\nthird\nfourth " + stored + "\n"

	// The arguments of debug_launch for a program that ends, and for one that keeps running.
	finiteProgram  = `{"program": "main.fake"}`
	endlessProgram = `{"program": "main.fake", "args": ["forever"], "timeout_seconds": 0}`

	// guestScript stands in for "carrel debugger" in the sandbox. It lists the processes in a file of the project,
	// and connects its standard streams to the fakeAdapter in place of any adapter.
	guestScript = `case $1 in
ps) exec cat "processes$2.json" ;;
watch) exec cat processes.json - ;;
adapt) read -r port <port; exec 3<>"/dev/tcp/127.0.0.1/$port"; cat <&3 & a=$!; cat <&0 >&3 & b=$!; wait -n; kill $a $b 2>/dev/null ;;
esac`
)

func TestMain(m *testing.M) {
	link.DebugCommand = []string{"bash", "-c", guestScript, "debugger"}
	os.Exit(m.Run())
}

// fixture is a Service on a real gate, audit log, launcher, session and guest. The adapter and the sidecar are scripted.
type fixture struct {
	*testenv.Env
	t                     *testing.T
	service               *Service
	session               *session.Session
	adapter               *fakeAdapter
	sidecars              *scriptedSidecars
	user, agent, outsider client
}

// client makes calls as one caller.
type client struct {
	*fixture
	identity.Caller
}

func newFixture(t *testing.T, settings config.Debug) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{Env: testenv.New(t), t: t, adapter: newFakeAdapter(t)}
	f.Gate.Kinds[protocol.AskDebug] = Kind
	server := sessiontest.Open(t, f.Env, f.Runtime)
	server.Start()
	f.session = server.Run(f.Project(testUser))
	f.user = client{f, f.session.Caller(identity.FromAPI)}
	f.agent = client{f, f.session.Caller(identity.FromSandbox)}
	f.outsider = client{f, f.session.Caller(identity.FromMCP)}
	_, port, _ := net.SplitHostPort(f.adapter.listener.Addr().String())
	f.writeFile("port", port+"\n")
	f.writeFile("main.fake", testSource)

	f.sidecars = &scriptedSidecars{Runtime: f.Runtime}
	launcher, _ := f.NewLauncher(f.sidecars)
	settings.Adapters = []config.Adapter{{Name: "fake", Command: []string{"adapter", link.AdapterPort}, Extensions: []string{".fake"}}}
	f.service = New(Options{
		Settings: settings, Gate: f.Gate, Receipts: f.Receipts, Sessions: server.Supervisor, Launcher: launcher,
		Secrets: func(string) []string { return []string{stored} }, Log: f.Log, Now: f.Now,
	})
	t.Cleanup(f.service.Close)
	return f
}

func (f *fixture) writeFile(name, content string) {
	testenv.Check(f.t, os.WriteFile(filepath.Join(f.session.Project.Workspace.Location(), name), []byte(content), 0o600))
}

// setProcesses sets what the sandbox says of its processes. None of them exists.
func (f *fixture) setProcesses(all ...link.Process) {
	write := func(name string, list []link.Process) {
		f.writeFile(name, string(testenv.Must(json.Marshal(link.ProcessList{Processes: list}))(f.t))+"\n")
	}
	write("processes.json", all)
	for i, p := range all {
		write(fmt.Sprint("processes", p.PID, ".json"), all[i:i+1])
	}
}

func goProcess(pid, parent int) link.Process {
	return link.Process{DebugProcess: protocol.DebugProcess{PID: pid, Parent: parent, Command: "server", Language: "go"}}
}

func (c client) try(tool, arguments string) (any, error) {
	return c.service.Call(c.t.Context(), c.Caller, tool, []byte(arguments))
}

// do makes a call that must succeed, and returns its result.
func do[T any](c client, tool, arguments string) T {
	c.t.Helper()
	result, err := c.try(tool, arguments)
	typed, ok := result.(T)
	if err != nil || !ok {
		c.t.Fatalf("%s %s: got %+v, %v", tool, arguments, result, err)
	}
	return typed
}

func (c client) call(tool, arguments string) {
	c.t.Helper()
	do[any](c, tool, arguments)
}

// refused makes a call that must fail with this code, and returns the error's message.
func (c client) refused(tool, arguments string, code protocol.Code) string {
	c.t.Helper()
	_, err := c.try(tool, arguments)
	return testenv.Refused(c.t, err, code).Message
}

// expect makes a call that reports on a program. Want is its state, and for a stop "REASON at LINE".
func (c client) expect(tool, arguments, want string) protocol.DebugReport {
	c.t.Helper()
	report := do[protocol.DebugReport](c, tool, arguments)
	got := string(report.Program.State)
	if stop := report.Program.Stop; stop != nil {
		got = fmt.Sprint(stop.Reason, " at ", stop.Place.Line)
	}
	if got != want {
		c.t.Fatalf("%s %s: got %s, want %s: %+v", tool, arguments, got, want, report)
	}
	return report
}

func atLine(line int) string { return fmt.Sprintf(`{"path": "main.fake", "line": %d}`, line) }

// launchToLine2 starts a program, and leaves it at a breakpoint.
func (c client) launchToLine2() protocol.DebugReport {
	c.t.Helper()
	c.call("set_breakpoint", atLine(2))
	return c.expect("debug_launch", finiteProgram, "breakpoint at 2")
}

// launchEndless starts a program, and returns its id once it is running.
func (c client) launchEndless() int {
	c.t.Helper()
	id := do[protocol.DebugReport](c, "debug_launch", endlessProgram).Program.ID
	c.awaitProgram(id, protocol.ProgramRunning)
	return id
}

func (f *fixture) state() protocol.DebugState {
	state, _ := f.service.State(f.session)
	return state
}

func (f *fixture) awaitProgram(id int, state protocol.ProgramState) (found protocol.DebugProgram) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprint("program ", id, " to be ", state), func() bool {
		return slices.ContainsFunc(f.state().Programs, func(p protocol.DebugProgram) bool {
			found = p
			return p.ID == id && p.State == state
		})
	})
	return found
}

func (f *fixture) awaitRequest(entry string, count int) {
	f.t.Helper()
	testenv.Eventually(f.t, "the adapter to get "+entry, func() bool { return f.adapter.count(entry) >= count })
}

func (f *fixture) receipts() []protocol.Receipt {
	f.Receipts.Flush()
	return testenv.Must(f.Receipts.List(f.t.Context(), "", math.MaxInt64, 1000))(f.t)
}

func wantContains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

// scriptedSidecars is a runtime whose guests answer link.Unseal and touch no process.
type scriptedSidecars struct {
	*sandboxtest.Runtime
	unsealed, resealed atomic.Int32
}

func (s *scriptedSidecars) Endpoint(sandbox.Container) (sandbox.Endpoint, error) {
	return sandbox.Endpoint{Dial: func(context.Context) (net.Conn, error) {
		serverEnd, guestEnd := net.Pipe()
		go s.serve(guestEnd)
		return serverEnd, nil
	}}, nil
}

func (s *scriptedSidecars) serve(conn net.Conn) {
	l, err := link.NewIdentity().Connect(conn, link.Hello{Capabilities: []string{link.CapUnseal}})
	if err != nil {
		return
	}
	for {
		stream, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer stream.Close()
			for _, counter := range []*atomic.Int32{&s.unsealed, &s.resealed} {
				if _, err := stream.Next(); err != nil {
					return
				}
				counter.Add(1)
				stream.Reply(nil, nil)
			}
		}()
	}
}
