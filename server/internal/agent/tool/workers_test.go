//go:build linux

package tool

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// runAs makes a call that succeeds, and returns the id of its worker's container.
func (f *fixture) runAs(caller identity.Caller, tool string) string {
	f.t.Helper()
	return f.containerOf(f.start(f.t.Context(), caller, request(tool, "x"))(protocol.OutcomeOK))
}

func TestAWorkerServesOneProjectPackAndAccessLevel(t *testing.T) {
	f := newFixture(t)
	if f.runAs(f.caller, "echo") != f.runAs(f.caller, "login") {
		t.Error("the worker was not reused")
	}
	f.runAs(f.caller, "write")
	f.runAs(f.newCaller(), "echo")
	f.install(testManifest + "# changed")
	f.runAs(f.caller, "echo")
	if got := f.workers.startedRoles(); !slices.Equal(got, []role.Role{role.Worker, role.WritingWorker, role.Worker, role.Worker}) {
		t.Errorf("started %v", got)
	}
}

func TestAWorkerThatMisbehavesIsReplaced(t *testing.T) {
	f := newFixture(t)
	for text, outcome := range map[string]protocol.ToolOutcome{
		"litter": protocol.OutcomeOK, "die": protocol.OutcomeLost, "garbage": protocol.OutcomeLost, "refuse": protocol.OutcomeRefused,
	} {
		old := f.containerOf(f.expect(request("echo", text), outcome))
		if f.runAs(f.caller, "echo") == old || f.exists(old) {
			t.Errorf("%s: the worker was kept", text)
		}
	}
	f.wantRuns(8) // A lost call is not tried again.
	if f.lent.Load() != 0 {
		t.Error("a worker kept its access to the network")
	}
}

func TestAWorkerThatCannotStartRefusesItsCall(t *testing.T) {
	f := newFixture(t, func(o *Options) {
		o.Connect = func(*link.Link, store.Project, []string) (Egress, error) { return nil, errors.New("no egress") }
	})
	wantContains(t, f.expect(request("echo", "x"), protocol.OutcomeRefused).Reason, "no egress")
	if len(f.Containers()) != 1 {
		t.Errorf("want only the sandbox, got %v", f.Containers())
	}
}

func TestAnIdleWorkerIsRemovedAndABusyOneIsNot(t *testing.T) {
	f := newFixture(t)
	finish := f.startBlocked(f.caller, "write")
	idle := f.runAs(f.caller, "echo")
	f.Advance(idleTimeout)
	testenv.Eventually(t, "the idle worker to be removed", func() bool { return !f.exists(idle) })
	close(f.workers.unblock)
	finish(protocol.OutcomeOK)
}

func TestTheLeastRecentlyUsedIdleWorkerIsEvicted(t *testing.T) {
	f := newFixture(t)
	callers := []identity.Caller{f.caller, f.newCaller(), f.newCaller(), f.newCaller()}
	var containers []string
	for _, caller := range callers {
		for _, tool := range []string{"echo", "write"} {
			containers = append(containers, f.runAs(caller, tool))
			f.Advance(time.Second)
		}
	}
	f.runAs(callers[0], "echo")
	latecomer := f.newCaller()
	f.runAs(latecomer, "echo")
	if gone := slices.DeleteFunc(slices.Clone(containers), f.exists); !slices.Equal(gone, containers[1:2]) {
		t.Fatalf("of %v, %v were evicted", containers, gone)
	}

	for _, caller := range callers {
		f.startBlocked(caller, "echo")
		f.startBlocked(caller, "write")
	}
	wantContains(t, f.start(t.Context(), latecomer, request("echo", "x"))(protocol.OutcomeRefused).Reason, "every worker is busy")
}

func TestAQueuedCallIsJudgedAgain(t *testing.T) {
	f := newFixture(t)
	first := f.startBlocked(f.caller, "write")
	second := f.start(t.Context(), f.caller, request("write", "x"))
	f.awaitCalls(2)
	f.setPolicy("rules: [{name: all, verdict: ask}]")
	close(f.workers.unblock)
	first(protocol.OutcomeOK)
	wantContains(t, second(protocol.OutcomeDenied).Reason, "the policy changed")
	f.wantRuns(1)
}

func TestStoppingTheSessionEndsItsToolAndItsWorker(t *testing.T) {
	f := newFixture(t)
	finish := f.startBlocked(f.caller, "write")
	f.stopSession()
	finish(protocol.OutcomeLost)
	testenv.Eventually(t, "the worker to be removed", func() bool { return len(f.Containers()) == 0 })
	wantContains(t, f.expect(request("echo", "x"), protocol.OutcomeRefused).Reason, "the session is stopped")
}

func TestAWritingToolAndARestoreExcludeEachOther(t *testing.T) {
	f := newFixture(t)
	restore := func(work func()) error {
		return f.server.Workspaces.WithExclusive(t.Context(), f.caller.Project.ID, func() error {
			work()
			return nil
		})
	}
	var finish func(protocol.ToolOutcome) protocol.ToolResult
	testenv.Check(t, restore(func() {
		finish = f.start(t.Context(), f.caller, request("write", "block"))
		testenv.Eventually(t, "the worker to start", func() bool { return f.Count("container.worker", audit.Event) == 1 })
		f.runAs(f.caller, "echo") // A tool that does not write is not held up.
		f.wantRuns(1)
	}))
	<-f.workers.blocked
	_ = testenv.Refused(t, restore(func() {}), protocol.CodeConflict)
	close(f.workers.unblock)
	finish(protocol.OutcomeOK)
	testenv.Check(t, restore(func() {}))
}

func TestCloseEndsEveryCallAndRemovesTheWorkers(t *testing.T) {
	f := newFixture(t)
	awaiting := f.expect(request("deploy", "x"), protocol.OutcomeAwaiting)
	running := f.startBlocked(f.caller, "echo")
	queued := f.start(t.Context(), f.caller, request("echo", "x"))
	f.awaitCalls(3)
	f.gateway.Close()
	if len(f.Containers()) != 1 {
		t.Errorf("want only the sandbox, got %v", f.Containers())
	}
	running(protocol.OutcomeLost)
	queued(protocol.OutcomeRefused)
	f.expect(protocol.ToolCall{ID: awaiting.ID}, protocol.OutcomeDenied)
	f.refused(request("echo", "x"), protocol.CodeUnavailable)
	f.wantRuns(1)

	testenv.Must(New(f.gateway.Options))(t).Close()
	if left := f.Gate.Approvals(testUser); len(left) > 0 {
		t.Errorf("the next server kept %+v", left)
	}
}

func TestConcurrentCallersEachGetTheirOwnResult(t *testing.T) {
	f := newFixture(t)
	var running []func(protocol.ToolOutcome) protocol.ToolResult
	var texts []string
	for _, caller := range []identity.Caller{f.caller, f.newCaller()} {
		for i := range 12 {
			text := fmt.Sprint(caller.Session, i)
			if i%5 == 0 {
				text = "litter" // The calls that are queued behind it must move to a new worker.
			}
			texts = append(texts, text)
			running = append(running, f.start(t.Context(), caller, request([]string{"echo", "login", "write"}[i%3], text)))
		}
	}
	for i, finish := range running {
		if got := finish(protocol.OutcomeOK).Stdout; got != texts[i] {
			t.Errorf("got %q, want %q", got, texts[i])
		}
	}
	f.wantRuns(len(texts))
	if f.workers.overlapped.Load() {
		t.Error("a worker was given two calls at once")
	}
}
