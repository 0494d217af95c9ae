//go:build linux

package debug

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestAProgramStopsStepsAndExits(t *testing.T) {
	f := newFixture(t, config.Debug{})
	f.agent.refused("debug_continue", "", protocol.CodeNotFound)
	f.agent.refused("debug_launch", `{"program": "missing.fake"}`, protocol.CodeNotFound)
	f.agent.call("set_breakpoint", `{"path": "main.fake", "text": "first"}`)
	report := f.agent.expect("debug_launch", finiteProgram, "breakpoint at 1")
	if len(report.Source) != 4 || report.Stack.Frames[0].Path != "main.fake" || len(report.Locals.Variables) != 4 {
		t.Errorf("got %+v", report)
	}
	// The user takes over the agent's program.
	f.user.expect("debug_wait", "", "breakpoint at 1")
	for i, step := range []struct{ arguments, command string }{
		{"", "next"}, {`{"step": "into"}`, "stepIn"}, {`{"step": "out"}`, "stepOut"},
	} {
		f.user.expect("debug_step", step.arguments, fmt.Sprint("step at ", i+2))
		f.awaitRequest(step.command, 1)
	}
	report = f.agent.expect("debug_continue", "", "exited")
	if *report.Program.ExitCode != 7 || report.Output != "from line 4 with "+stored+"\n" {
		t.Errorf("got %+v", report)
	}
	wantContains(t, do[protocol.DebugOutput](f.agent, "get_output", "").Text, "from line 0")
	f.agent.refused("debug_step", "", protocol.CodeConflict)
	if again := f.agent.expect("debug_restart", "", "breakpoint at 1"); again.Program.ID != report.Program.ID {
		t.Errorf("a restart changed the program's id to %d", again.Program.ID)
	}
	f.agent.expect("debug_stop", "", "exited")
	f.awaitRequest("disconnect kill=true", 1)
}

func TestBreakpointsReachARunningProgram(t *testing.T) {
	f := newFixture(t, config.Debug{})
	f.agent.launchEndless()
	for _, arguments := range []string{`{}`, atLine(99), `{"function": "f", "line": 1}`, `{"function": "f", "log": "x"}`} {
		f.agent.refused("set_breakpoint", arguments, protocol.CodeInvalid)
	}
	f.agent.call("set_breakpoint", atLine(2))
	if b := do[protocol.Breakpoint](f.agent, "set_breakpoint", atLine(2)); !b.Verified || len(f.state().Breakpoints) != 1 {
		t.Errorf("the second breakpoint of a line did not replace the first: %+v", f.state().Breakpoints)
	}
	wantContains(t, do[protocol.Breakpoint](f.agent, "set_breakpoint", `{"function": "f"}`).Problem, "no function breakpoints")

	f.adapter.latest().event("breakpoint", object{"breakpoint": object{"id": 2, "message": "unloaded"}})
	testenv.Eventually(t, "the breakpoint to lose its place", func() bool { return f.state().Breakpoints[0].Problem == "unloaded" })

	f.agent.refused("remove_breakpoint", `{"breakpoint": 99}`, protocol.CodeNotFound)
	if state := do[protocol.DebugState](f.agent, "remove_breakpoint", `{"all": true}`); len(state.Breakpoints) > 0 {
		t.Errorf("got %+v", state.Breakpoints)
	}
	f.awaitRequest("setBreakpoints []", 1)
	f.agent.refused("get_variables", "", protocol.CodeConflict)
	f.agent.expect("debug_pause", "", "pause at 4")
}

func TestAStoppedProgramIsReadAPageAtATime(t *testing.T) {
	f := newFixture(t, config.Debug{})
	locals := f.agent.launchToLine2().Locals.Variables
	read := func(ref, offset int) protocol.DebugVariables {
		return do[protocol.DebugVariables](f.agent, "get_variables", fmt.Sprintf(`{"ref": %d, "offset": %d}`, ref, offset))
	}
	first := read(locals[1].Ref, 0)
	rest := read(locals[1].Ref, first.NextOffset)
	if len(first.Variables)+len(rest.Variables) != listLength || rest.Variables[0].Name != fmt.Sprint(pageItems) || rest.NextOffset != 0 {
		t.Errorf("got %+v and %+v", first, rest)
	}
	if text := read(locals[2].Ref, 0).Text; !strings.HasSuffix(locals[2].Value, "…") || len(text) != maxListedText+1 {
		t.Errorf("got %q and %q", locals[2].Value, text)
	}
	if scope := do[protocol.DebugVariables](f.agent, "get_scopes", "").Variables[0]; len(read(scope.Ref, 0).Variables) != len(locals) {
		t.Errorf("the scope %+v does not hold the locals", scope)
	}
	stack := do[protocol.DebugStack](f.agent, "get_call_stack", `{"offset": 1}`)
	if fmt.Sprint(stack.Frames) != "[{1 start /lib/runtime.fake 1}]" {
		t.Errorf("got %+v", stack)
	}
	threads, tasks := do[protocol.DebugTasks](f.agent, "get_threads", ""), do[protocol.DebugTasks](f.agent, "list_tasks", "")
	if threads.Total != 2 || len(threads.Tasks[1].Stack) != 0 || len(tasks.Tasks[1].Stack) != 2 {
		t.Errorf("got %+v and %+v", threads, tasks)
	}
	f.agent.refused("get_variables", `{"frame": 5}`, protocol.CodeNotFound)
	f.agent.refused("get_exception", "", protocol.CodeConflict)

	f.agent.expect("debug_step", "", "step at 3")
	f.agent.refused("get_variables", fmt.Sprintf(`{"ref": %d}`, locals[1].Ref), protocol.CodeNotFound)
}

func TestAnAttachedProcessAndItsChildrenAreLeftRunning(t *testing.T) {
	f := newFixture(t, config.Debug{})
	traced := goProcess(30, 1)
	traced.Traced = true
	f.setProcesses(goProcess(10, 1), goProcess(11, 10), goProcess(20, 1), traced)
	f.agent.expect("debug_attach", `{"pid": 10}`, "running")
	f.agent.refused("debug_attach", `{"pid": 10}`, protocol.CodeConflict)
	f.agent.refused("debug_attach", `{"pid": 30}`, protocol.CodeConflict)
	f.agent.refused("debug_restart", "", protocol.CodeConflict)

	f.agent.call("set_auto_attach", `{"enabled": true}`)
	if child := f.awaitProgram(2, protocol.ProgramRunning); child.PID != 11 || child.Parent != 1 {
		t.Errorf("got %+v", child)
	}
	listed := do[protocol.DebugProcesses](f.agent, "list_processes", "").Processes
	if listed[0].Program != 1 || listed[1].Program != 2 || listed[2].Program != 0 {
		t.Errorf("got %+v", listed)
	}
	f.agent.refused("debug_pause", "", protocol.CodeInvalid) // It could mean either program.
	f.agent.expect("debug_stop", "", "detached")
	f.awaitRequest("disconnect kill=false", 2)
}

func TestAnAdapterThatFailsLeavesAClearState(t *testing.T) {
	f := newFixture(t, config.Debug{})
	refuse := func(command string) {
		f.adapter.setIntercept(func(c *adapterConn, r dapRequest) bool {
			if r.Command == command {
				c.refuse(r, "not today")
			}
			return r.Command == command
		})
	}
	refuse("launch")
	wantContains(t, f.agent.expect("debug_launch", finiteProgram, "failed").Program.Problem, "not today")

	refuse("continue")
	id := f.agent.launchToLine2().Program.ID
	f.agent.refused("debug_continue", "", protocol.CodeInvalid)
	f.agent.expect("debug_wait", "", "breakpoint at 2")

	_ = f.adapter.latest().Close()
	wantContains(t, f.awaitProgram(id, protocol.ProgramDetached).Problem, "has ended")
}

// An adapter runs in the sandbox, so it may send any event at any time.
func TestAStopBeforeTheHandshakeDoesNotCrashTheServer(t *testing.T) {
	f := newFixture(t, config.Debug{})
	f.setProcesses(goProcess(10, 1))
	f.adapter.setIntercept(func(c *adapterConn, r dapRequest) bool {
		if r.Command == "initialize" {
			c.endless = true
			c.event("stopped", object{"reason": "exception", "description": "panic", "threadId": 1})
		}
		return false
	})
	f.agent.expect("debug_attach", `{"pid": 10}`, "running")
	f.awaitRequest("continue", 1) // Nobody asked to stop for exceptions.
}

func TestABrokenLinkEndsTheCallsThatWait(t *testing.T) {
	f := newFixture(t, config.Debug{})
	f.agent.launchToLine2()
	f.adapter.setIntercept(func(_ *adapterConn, r dapRequest) bool {
		if r.Command == "evaluate" {
			_ = f.session.View().Link.Close()
		}
		return r.Command == "evaluate"
	})
	f.agent.refused("evaluate", `{"expression": "x"}`, protocol.CodeUnavailable)
	wantContains(t, f.awaitProgram(1, protocol.ProgramDetached).Problem, "out of reach")
	// The session links again, and has kept its breakpoints.
	f.agent.expect("debug_launch", finiteProgram, "breakpoint at 2")
}

func TestCloseDetachesWithoutEndingPrograms(t *testing.T) {
	f := newFixture(t, config.Debug{})
	f.agent.launchToLine2()
	var waiting sync.WaitGroup
	f.adapter.setIntercept(func(c *adapterConn, r dapRequest) bool {
		if r.Command == "continue" {
			c.endless = true
		}
		return false
	})
	var result any
	waiting.Go(func() { result, _ = f.agent.try("debug_continue", `{"timeout_seconds": 300}`) })
	f.awaitRequest("continue", 1)
	f.service.Close()
	waiting.Wait()
	if report, _ := result.(protocol.DebugReport); report.Program.State != protocol.ProgramDetached {
		t.Errorf("the waiting call got %+v", result)
	}
	f.awaitRequest("disconnect kill=false", 1)
	f.agent.refused("debug_launch", finiteProgram, protocol.CodeUnavailable)
}

func TestARemovedSessionLosesItsDebugger(t *testing.T) {
	f := newFixture(t, config.Debug{})
	f.agent.launchToLine2()
	testenv.Check(t, f.session.Remove(t.Context()))
	testenv.Eventually(t, "the debugger to go", func() bool {
		f.service.mu.Lock()
		defer f.service.mu.Unlock()
		return len(f.service.debuggers) == 0
	})
	f.agent.refused("debug_status", "", protocol.CodeNotFound)
}

func TestConcurrentCallersShareOneState(t *testing.T) {
	f := newFixture(t, config.Debug{Mask: true})
	f.agent.launchToLine2()
	var callers sync.WaitGroup
	var mu sync.Mutex
	stepped := 0
	for i := range 6 {
		c := []client{f.user, f.agent}[i%2]
		callers.Go(func() {
			for _, call := range [][2]string{
				{"debug_step", ""}, {"get_variables", ""}, {"set_breakpoint", atLine(i%3 + 1)}, {"evaluate", `{"expression": "x"}`},
				{"debug_status", ""}, {"get_output", ""},
			} {
				_, err := c.try(call[0], call[1])
				if err != nil && !strings.Contains(err.Error(), "is not stopped") {
					t.Errorf("%s: %v", call[0], err)
				}
				if err == nil && call[0] == "debug_step" {
					mu.Lock()
					stepped++
					mu.Unlock()
				}
			}
		})
	}
	callers.Wait()
	f.user.expect("debug_wait", "", fmt.Sprint("step at ", 2+stepped))
	if breakpoints := f.state().Breakpoints; len(breakpoints) != 3 {
		t.Errorf("got %+v", breakpoints)
	}
}

func TestConcurrentLaunchesStayWithinTheLimit(t *testing.T) {
	f := newFixture(t, config.Debug{})
	errs := make(chan error)
	for range protocol.MaxDebugPrograms + 1 {
		go func() {
			_, err := f.agent.try("debug_launch", endlessProgram)
			errs <- err
		}()
	}
	var refusals []error
	for range protocol.MaxDebugPrograms + 1 {
		if err := <-errs; err != nil {
			refusals = append(refusals, err)
		}
	}
	if len(refusals) != 1 {
		t.Fatalf("got %v", refusals)
	}
	_ = testenv.Refused(t, refusals[0], protocol.CodeLimit)
}
