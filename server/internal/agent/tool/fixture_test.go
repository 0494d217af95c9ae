//go:build linux

package tool

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/broker"
	"github.com/carrel-dev/carrel/server/internal/agent/tool/pack"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
	"github.com/carrel-dev/carrel/server/internal/sandbox/sandboxtest"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/internal/testenv/sessiontest"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	testUser       = "local"
	testCredential = "made-up-credential-0123"

	commonKeys = `description: A tool., binary: run, args: ["{{input.text}}"], ` +
		`input: {required: [text], properties: {text: {type: string}}}`
	testManifest = `version: 1
name: demo
credentials: {TOKEN: {}, MISSING: {}}
programs: {run: /bin/run}
env: {TOKEN: "{{credentials.TOKEN}}"}
tools:
- {name: echo, class: read-only, ` + commonKeys + `}
- {name: login, class: read-only, credentials: [TOKEN], hosts: [api.test], ` + commonKeys + `}
- {name: broken, class: read-only, credentials: [MISSING], ` + commonKeys + `}
- {name: write, class: mutating, project: write, ` + commonKeys + `}
- {name: deploy, class: additive, ` + commonKeys + `}
- {name: wipe, class: destructive, ` + commonKeys + `}
`
	testPolicy = `rules:
- {name: safe, verdict: allow, class: [read-only, mutating]}
- {name: deploys, verdict: ask, tool: demo_deploy}
- {name: no-prod, verdict: deny, when: input.text == 'prod'}
`
)

// fixture is a Gateway on a real store, gate, audit log, launcher and session. Only the workers' guests are scripted.
type fixture struct {
	*testenv.Env
	t       *testing.T
	gateway *Gateway
	server  *sessiontest.Server
	workers *scriptedWorkers
	caller  identity.Caller
	// minted counts the credentials that the broker has read, and lent the calls that may reach the network now.
	minted, lent atomic.Int32
}

func newFixture(t *testing.T, configure ...func(*Options)) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{Env: testenv.New(t), t: t}
	f.workers = &scriptedWorkers{Runtime: f.Runtime, blocked: make(chan struct{}, maxInProgress), unblock: make(chan struct{})}
	f.server = sessiontest.Open(t, f.Env, f.Runtime)
	f.server.Start()
	f.caller = f.newCaller()
	launcher, _ := f.NewLauncher(f.workers)
	opts := Options{
		Settings: config.Tools{AllowUnsigned: true, Wait: time.Minute}, Dir: t.TempDir(), StateDir: t.TempDir(),
		Gate: f.Gate, Receipts: f.Receipts, Launcher: launcher, Sessions: f.server.Supervisor, Workspaces: f.server.Workspaces,
		Connect: func(*link.Link, store.Project, []string) (Egress, error) { return f, nil },
		Broker:  broker.Broker{Stored: f.storedSecret}, Log: f.Log, Now: f.Now,
	}
	for _, change := range configure {
		change(&opts)
	}
	f.gateway = testenv.Must(New(opts))(t)
	t.Cleanup(f.gateway.Close)
	f.install(testManifest)
	f.setPolicy(testPolicy)
	return f
}

// newCaller starts a session on a new project.
func (f *fixture) newCaller() identity.Caller {
	return f.server.Run(f.Project(testUser)).Caller(identity.FromSandbox)
}

func (f *fixture) storedSecret(_, name string) (string, error) {
	f.minted.Add(1)
	if name != "TOKEN" {
		return "", errors.New("it is not stored")
	}
	return testCredential, nil
}

func (f *fixture) AllowHosts(context.Context, identity.Caller, string, []string) func() {
	f.lent.Add(1)
	return func() { f.lent.Add(-1) }
}

func (f *fixture) install(manifest string) {
	f.t.Helper()
	dir := f.t.TempDir()
	testenv.Check(f.t, os.WriteFile(filepath.Join(dir, pack.ManifestFile), []byte(manifest), 0o600))
	testenv.Must(f.gateway.packs.Install(dir, nil, func([]string) (map[string]string, error) {
		return map[string]string{"/bin/run": strings.Repeat("a", 64)}, nil
	}))(f.t)
}

func (f *fixture) setPolicy(policy string) {
	testenv.Check(f.t, os.WriteFile(f.gateway.packs.PolicyFile(), []byte(policy), 0o600))
}

// request returns a call that does not wait for the user.
func request(tool, text string) protocol.ToolCall {
	return protocol.ToolCall{Tool: "demo_" + tool, Input: map[string]any{"text": text}, WaitSeconds: new(0)}
}

// expect makes a call, and ends the test unless the call has this outcome.
func (f *fixture) expect(req protocol.ToolCall, want protocol.ToolOutcome) protocol.ToolResult {
	f.t.Helper()
	return f.start(f.t.Context(), f.caller, req)(want)
}

// start makes a call in the background. The returned function waits for it and checks its outcome.
func (f *fixture) start(
	ctx context.Context, caller identity.Caller, req protocol.ToolCall,
) func(protocol.ToolOutcome) protocol.ToolResult {
	var result protocol.ToolResult
	var err error
	var calling sync.WaitGroup
	calling.Go(func() { result, err = f.gateway.Call(ctx, caller, req) })
	return func(want protocol.ToolOutcome) protocol.ToolResult {
		f.t.Helper()
		calling.Wait()
		if err != nil || result.Outcome != want {
			f.t.Fatalf("%s%s: got %s (%s) and the error %v, want %s", req.Tool, req.ID, result.Outcome, result.Reason, err, want)
		}
		return result
	}
}

// startBlocked returns once a call occupies its worker. The call ends when f.workers.unblock is closed.
func (f *fixture) startBlocked(caller identity.Caller, tool string) func(protocol.ToolOutcome) protocol.ToolResult {
	finish := f.start(f.t.Context(), caller, request(tool, "block"))
	<-f.workers.blocked
	return finish
}

func (f *fixture) refused(req protocol.ToolCall, code protocol.Code) {
	f.t.Helper()
	_, err := f.gateway.Call(f.t.Context(), f.caller, req)
	_ = testenv.Refused(f.t, err, code)
}

func (f *fixture) answer(id string, verdict protocol.Verdict) {
	f.t.Helper()
	testenv.Check(f.t, f.Gate.Answer(testUser, id, protocol.Answer{Verdict: verdict}, "the test"))
}

// awaitCalls waits until the gateway has admitted n calls.
func (f *fixture) awaitCalls(n int) {
	testenv.Eventually(f.t, "the calls to be admitted", func() bool {
		f.gateway.mu.Lock()
		defer f.gateway.mu.Unlock()
		return len(f.gateway.calls) == n
	})
}

// receiptsOf returns the receipts of one call, oldest first.
func (f *fixture) receiptsOf(id string) []protocol.Receipt {
	all := testenv.Must(f.Receipts.List(f.t.Context(), "", math.MaxInt64, 1000))(f.t)
	slices.Reverse(all)
	return slices.DeleteFunc(all, func(r protocol.Receipt) bool { return r.Detail["call"] != id })
}

// containerOf returns the id of the worker that ran a call.
func (f *fixture) containerOf(result protocol.ToolResult) string {
	receipts := f.receiptsOf(result.ID)
	return receipts[len(receipts)-1].Detail["container"]
}

func (f *fixture) exists(container string) bool { return slices.Contains(f.Containers(), container) }

func (f *fixture) wantRuns(n int) {
	f.t.Helper()
	if runs := f.workers.runs(); len(runs) != n {
		f.t.Fatalf("the workers ran %d calls, want %d", len(runs), n)
	}
}

func wantContains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

// scriptedWorkers is a runtime whose guests run no program. A call's only argument says what its worker does.
type scriptedWorkers struct {
	*sandboxtest.Runtime
	// The argument "block" sends on blocked, and then waits until unblock is closed.
	blocked, unblock chan struct{}
	// overlapped is set if a worker is ever given two calls at once.
	overlapped atomic.Bool

	mu    sync.Mutex
	calls []link.JailedCall
	roles []role.Role
}

func (w *scriptedWorkers) runs() []link.JailedCall {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.calls)
}

func (w *scriptedWorkers) startedRoles() []role.Role {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.roles)
}

func (w *scriptedWorkers) Create(ctx context.Context, spec sandbox.Spec) (sandbox.Container, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.roles = append(w.roles, spec.Role)
	return w.Runtime.Create(ctx, spec)
}

func (w *scriptedWorkers) Endpoint(sandbox.Container) (sandbox.Endpoint, error) {
	return sandbox.Endpoint{Dial: func(context.Context) (net.Conn, error) {
		serverEnd, guestEnd := net.Pipe()
		go w.serve(guestEnd)
		return serverEnd, nil
	}}, nil
}

func (w *scriptedWorkers) serve(conn net.Conn) {
	l, err := link.NewIdentity().Connect(conn, link.Hello{Capabilities: []string{link.CapJail}})
	if err != nil {
		return
	}
	var running atomic.Int32
	for {
		stream, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer stream.Close()
			var call link.JailedCall
			if frame, err := stream.Next(); err != nil || json.Unmarshal(frame.Control, &call) != nil {
				return
			}
			if running.Add(1) > 1 {
				w.overlapped.Store(true)
			}
			result, err := w.run(l, call)
			running.Add(-1)
			stream.Reply(result, err)
		}()
	}
}

func (w *scriptedWorkers) run(l *link.Link, call link.JailedCall) (link.JailedResult, error) {
	w.mu.Lock()
	w.calls = append(w.calls, call)
	w.mu.Unlock()
	result := link.JailedResult{Binary: call.Jail.Programs[0].SHA256, Clean: true, Stdout: link.Output{Data: []byte(call.Argv[1])}}
	_, result.Jail = call.Jail.Describe()
	env := strings.Join(call.Env, " ")
	switch call.Argv[1] {
	case "block":
		w.blocked <- struct{}{}
		select {
		case <-w.unblock:
		case <-l.Done():
		}
	case "fail":
		result.ExitCode = 3
	case "timeout":
		result.ExitCode, result.TimedOut = 137, true
	case "unjailed":
		result.Lacking = []string{"Landlock"}
	case "litter":
		result.Clean = false
	case "die":
		_ = l.Close()
	case "garbage":
		result.Jail = "not a digest"
	case "refuse":
		return result, protocol.Errorf(protocol.CodeInvalid, "cannot run with %s", env)
	case "leak":
		result.Stdout.Data, result.Stderr.Data = []byte(env), []byte("\xff"+env)
	case "leak-truncated":
		result.Stdout = link.Output{Data: []byte(env[:len(env)-1]), Truncated: true}
	case "leak-killed":
		result.ExitCode, result.Stdout.Data = 137, []byte(env[:len(env)-1])
	}
	return result, nil
}

// summarize returns the action and verdict of each receipt.
func summarize(receipts []protocol.Receipt) string {
	var parts []string
	for _, r := range receipts {
		kind := "call"
		if r.Action == audit.ToolResult {
			kind = "result"
		}
		parts = append(parts, kind+" "+r.Verdict)
	}
	return strings.Join(parts, ", ")
}
