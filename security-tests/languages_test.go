package securitytests

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// shop is the program of testdata/debug in one language.
type shop struct {
	language, file string
	// command runs the program with no debugger, after build has compiled it.
	build, command string
	tests, test    string
	total          string
	// task is a function that is blocked while the program is in its "hoard" mode.
	task string
	// broken is a file that cannot run, and complaint is part of the error that it gives.
	broken, complaint string
}

var shopLanguages = []shop{
	{
		language: "go", file: "shop.go", command: "/tmp/shop", tests: "shop_test.go", test: "TestTotal",
		build: "go build -gcflags='-N -l' -o /tmp/shop .",
		total: "main.total", task: "main.waiter", broken: "bad/bad.go", complaint: "expected 'package'",
	},
	{
		language: "python", file: "shop.py", command: "python3 shop.py", tests: "test_shop.py", test: "test_total",
		total: "total", task: "waiter", broken: "bad/bad.py", complaint: "SyntaxError",
	},
	{
		language: "node", file: "shop.js", command: "node shop.js", tests: "shop.test.js", test: "total",
		total: "total", task: "hoard", broken: "bad/bad.js", complaint: "SyntaxError",
	},
}

// debugCase is one part of the suite that every language passes.
type debugCase struct {
	agent
	shop
	in sandboxConn
}

func (r debugCase) breakAt(text string, more with) protocol.Breakpoint {
	r.t.Helper()
	arguments := with{"path": r.file, "text": text}
	for name, value := range more {
		arguments[name] = value
	}
	return toolResult[protocol.Breakpoint](r.agent, "set_breakpoint", arguments)
}

func (r debugCase) launch(args ...string) report {
	r.t.Helper()
	return r.callAndWait("debug_launch", with{"program": r.file, "args": append([]string{}, args...), "env": with{"STORED": storedSecret}})
}

const storedSecret = "a made-up stored secret"

func TestEveryLanguagePassesTheDebuggersSuite(t *testing.T) {
	t.Parallel()
	subtests := map[string]func(*testing.T){}
	for _, s := range shopLanguages {
		subtests[s.language] = func(t *testing.T) { testDebugger(t, s) }
	}
	runConcurrently(t, subtests)
}

func testDebugger(t *testing.T, s shop) {
	c := up(t)
	if s.language == "go" && !longForm {
		c.borrowGoCache()
	}
	c.copyShop(s.language)
	gateway{carrel: c}.storeSecret("SHOP", storedSecret)
	for _, part := range []struct {
		name string
		run  func(debugCase)
	}{
		{"finds the planted bug", findsTheBug}, {"breakpoints", breaksInEveryWay}, {"bad conditions", survivesBadConditions},
		{"one test", runsOneTest}, {"crashes", showsCrashes},
		{"large and secret values", pagesAndMasks}, {"two at once", debugsTwo}, {"attach", attaches}, {"children", followsChildren},
	} {
		t.Run(part.name, func(t *testing.T) {
			r := debugCase{c.agent(t), s, sandboxConn{t, c.connect().Conn}}
			defer r.in.wantNoDebugger()
			defer r.reset()
			part.run(r)
		})
	}
}

// borrowGoCache moves the Go build cache of the last run into the sandbox's home, and back when the test ends.
// Without one, most of the test's time goes on compiling Go's standard library. Go keys the cache by content,
// so a new image only misses it. If another run has the cache, this run starts with none.
func (c *carrel) borrowGoCache() {
	c.connect().sh("mkdir -p ~/.cache")
	inSandbox := filepath.Join(c.dataDir, "homes", c.session().Project.ID, ".cache", "go-build")
	kept := filepath.Join("..", ".dev", "cache", fmt.Sprint("sandbox-go-build-", sandboxUID()))
	check(c.t, os.MkdirAll(filepath.Dir(kept), 0o755))
	// Unlike os.Rename, mv also works between file systems.
	_ = exec.CommandContext(testCtx(c.t), "mv", "-T", kept, inSandbox).Run()
	c.t.Cleanup(func() { _ = exec.CommandContext(context.Background(), "mv", "-T", inSandbox, kept).Run() })
}

func findsTheBug(r debugCase) {
	b := r.breakAt("adds", nil)
	stop := r.launch().wantStop("breakpoint", "adds", "sum=0", "price=10")
	place := stop.Program.Stop.Place
	if place.Path != r.file || place.Line != b.Line || place.Function != r.total ||
		!strings.HasSuffix(stop.Stack.Frames[1].Function, "main") {
		r.t.Errorf("the wrong place or stack: %v", stop)
	}
	if state := toolResult[protocol.DebugState](r.agent, "debug_status", nil); !state.Breakpoints[0].Verified {
		r.t.Errorf("the breakpoint is not verified: %+v", state)
	}
	r.callAndWait("debug_step", nil).wantStop("step", "calls", "sum=10")
	inner := r.callAndWait("debug_step", with{"step": "into"})
	if inner.Program.Stop == nil || !strings.HasSuffix(inner.Program.Stop.Place.Function, "discounted") {
		r.t.Fatalf("did not step in: %v", inner)
	}
	if got := toolResult[protocol.DebugVariable](r.agent, "evaluate", with{"expression": "price * 4 + 2", "frame": 1}); got.Value != "42" {
		r.t.Errorf("evaluated %+v in the caller", got)
	}
	r.wantRefused("evaluate", with{"expression": "nowhere + 1"}, "nowhere")
	if out := r.callAndWait("debug_step", with{"step": "out"}); out.Program.Stop == nil || out.Program.Stop.Place.Function != r.total {
		r.t.Fatalf("did not step out: %v", out)
	}
	// Here is the bug: 10 has become 9 before the second item.
	r.callAndWait("debug_continue", nil).wantStop("breakpoint", "adds", "sum=9", "price=20")
	scopes := toolResult[protocol.DebugVariables](r.agent, "get_scopes", nil).Variables
	wantText(r.t, "the first scope",
		fmt.Sprint(toolResult[protocol.DebugVariables](r.agent, "get_variables", with{"ref": scopes[0].Ref})), "price 20")
	if threads := toolResult[protocol.DebugTasks](r.agent, "get_threads", nil); threads.Total == 0 {
		r.t.Error("there is no thread")
	}

	if r.language != "go" { // Delve assigns only through "call".
		r.mustCall("evaluate", with{"expression": "sum = 77"})
		wantText(r.t, "the locals", fmt.Sprint(toolResult[protocol.DebugVariables](r.agent, "get_variables", nil)), "sum 77")
	}

	r.in.sh(`sed -i 's/sum - 1/sum - 0/' ` + r.file)
	defer r.in.sh(`sed -i 's/sum - 0/sum - 1/' ` + r.file)
	if again := r.callAndWait("debug_restart", nil).wantStop("breakpoint", "adds", "sum=0"); again.Program.ID != stop.Program.ID {
		r.t.Errorf("the restart changed the id: %v", again)
	}
	r.wantRefused("get_variables", with{"ref": scopes[0].Ref}, "not from a present stop")
	r.mustCall("remove_breakpoint", with{"breakpoint": b.ID})
	r.callAndWait("debug_continue", nil).wantExit(true, "total 60")
}

func breaksInEveryWay(r debugCase) {
	r.mustCall("set_breakpoint", with{"function": r.total})
	r.breakAt("adds", with{"condition": "price == 30"})
	r.breakAt("calls", with{"log": "100% of sum is {sum % 100}"})
	r.breakAt("in discounted", with{"log": "5% off"})
	first := r.launch()
	if first.Program.Stop == nil || first.Program.Stop.Reason != "breakpoint" || first.Program.Stop.Place.Function != r.total {
		r.t.Fatalf("did not stop in the function: %v", first)
	}
	r.callAndWait("debug_continue", nil).wantStop("breakpoint", "adds", "price=30")
	r.breakAt("returns", nil)
	r.callAndWait("debug_continue", nil).wantStop("breakpoint", "returns", "sum=57")
	r.callAndWait("debug_continue", nil).wantExit(true, "total 57")
	wantText(r.t, "the output", toolResult[protocol.DebugOutput](r.agent, "get_output", nil).Text,
		"5% off\n", "100% of sum is 10\n", "sum is 29\n", "sum is 58\n", "total 57")
	r.wantRefused("set_breakpoint", with{"path": r.file, "text": "no such text"}, "no line of the file has")
	r.wantRefused("debug_step", nil, "not stopped, but exited")
}

func survivesBadConditions(r debugCase) {
	r.breakAt("adds", nil)
	r.breakAt("calls", with{"condition": "sum +"})
	r.launch().wantStop("breakpoint", "adds")
	r.breakAt("calls", nil)
	r.callAndWait("debug_continue", nil).wantStop("breakpoint", "calls", "sum=10")
	if err := r.call("evaluate", with{"expression": "sum +"}, nil); err == nil || len(err.Error()) > 300 {
		r.t.Errorf("a malformed expression gave: %v", err)
	}
	r.breakAt("adds", with{"condition": "nowhere > 1"})
	if next := r.callAndWait("debug_continue", nil); r.language != "python" { // debugpy passes over an unknown name in silence.
		wantText(r.t, "the stop", fmt.Sprint(next.Exception, next.Output), "nowhere")
	}
}

func runsOneTest(r debugCase) {
	r.breakAt("returns", nil)
	r.callAndWait("debug_launch", with{"program": r.tests, "test": r.test}).wantStop("breakpoint", "returns", "sum=5")
	// The other test would stop here again.
	r.callAndWait("debug_continue", nil).wantExit(false)
}

func showsCrashes(r debugCase) {
	r.launch("crash").wantExit(false, "about to crash", "out of stock")
	r.mustCall("set_exception_breakpoints", with{"mode": "uncaught"})
	r.launch("crash").wantStop("exception", "crashes")
	wantText(r.t, "the exception", toolResult[protocol.DebugException](r.agent, "get_exception", nil).Message, "out of stock")
	r.callAndWait("debug_continue", nil).wantExit(false, "out of stock")
	r.mustCall("set_exception_breakpoints", with{"mode": "all"})
	wantText(r.t, "the exception", fmt.Sprint(r.launch("crash").wantStop("exception", "a small matter").Exception), "a small matter")
	r.reset()

	r.in.sh("mkdir -p bad; echo 'this is ( no program' >" + r.broken)
	bad := r.callAndWait("debug_launch", with{"program": r.broken})
	wantText(r.t, "the output", bad.Output, r.complaint)
	if bad.Program.State != protocol.ProgramExited && bad.Program.State != protocol.ProgramFailed {
		r.t.Errorf("a broken program is %v", bad)
	}
	r.wantRefused("debug_launch", with{"program": "missing-" + r.file}, "the project has no")
}

func pagesAndMasks(r debugCase) {
	r.breakAt("hoards", nil)
	stop := r.launch("hoard").wantStop("breakpoint", "hoards")
	var numbers []string
	var long string
	pages := func(name string, each func(protocol.DebugVariables)) (count int) {
		for offset := 0; count == 0 || offset != 0; count++ {
			page := toolResult[protocol.DebugVariables](r.agent, "get_variables", with{"ref": stop.local(name).Ref, "offset": offset})
			each(page)
			offset = page.NextOffset
		}
		return count
	}
	count := pages("numbers", func(page protocol.DebugVariables) {
		for _, v := range page.Variables {
			numbers = append(numbers, v.Value)
		}
	})
	if count != 3 || len(numbers) < 250 || numbers[100] != "200" || numbers[249] != "498" {
		r.t.Errorf("%d pages of the list: %v", count, numbers)
	}
	count = pages("long", func(page protocol.DebugVariables) { long += page.Text })
	if count != 4 || strings.Trim(long, `"'`) != strings.Repeat("0123456789", 7000)+"end" {
		r.t.Errorf("%d pages of the text, with %d bytes", count, len(long))
	}
	tasks := toolResult[protocol.DebugTasks](r.agent, "list_tasks", nil)
	if !slices.ContainsFunc(tasks.Tasks, func(task protocol.DebugTask) bool {
		return slices.ContainsFunc(task.Stack, func(f protocol.DebugFrame) bool { return f.Function == r.task && f.Path == r.file })
	}) {
		r.t.Errorf("no task is in %s: %+v", r.task, tasks)
	}

	seen := stop.String()
	for _, name := range []string{"password", "key", "stored"} {
		wantText(r.t, name, stop.local(name).Value, "*******")
		seen += toolResult[protocol.DebugVariable](r.agent, "evaluate", with{"expression": name}).Value
	}
	seen += r.callAndWait("debug_continue", nil).wantExit(true, "250 70003 7 ****").Output
	seen += toolResult[protocol.DebugOutput](r.agent, "get_output", nil).Text
	for _, secret := range []string{"hunter2", "a1B2a1B2", storedSecret} {
		if strings.Contains(seen, secret) {
			r.t.Errorf("%q was shown", secret)
		}
	}
}

func debugsTwo(r debugCase) {
	r.breakAt("hoards", nil)
	first := r.launch("hoard").wantStop("breakpoint", "hoards").Program.ID
	second := r.callAndWait("debug_launch", with{"program": r.file, "args": []string{"child"}, "timeout_seconds": 0}).Program.ID
	eventually(r.t, "the second to run", func() bool {
		return r.callAndWait("debug_wait", with{"id": second, "timeout_seconds": 1}).Program.State == protocol.ProgramRunning
	})
	paused := r.callAndWait("debug_pause", nil)
	if paused.Program.ID != second || paused.Program.Stop == nil || paused.Program.Stop.Reason != "pause" {
		r.t.Fatalf("did not pause: %v", paused)
	}
	r.wantRefused("debug_continue", nil, `give "id" as one of`)
	r.callAndWait("debug_continue", with{"id": first}).wantExit(true)
	ended := toolResult[protocol.DebugReport](r.agent, "debug_stop", nil).Program
	if ended.ID != second || ended.State != protocol.ProgramExited || r.in.run("test", "-e", fmt.Sprint("/proc/", ended.PID)).status == 0 {
		r.t.Errorf("it was not ended: %+v", ended)
	}
}

func attaches(r debugCase) {
	r.in.sh(r.build)
	server := r.in.startShop(r.command, 4000)
	defer r.in.sh("kill " + strconv.Itoa(server.pid))
	listed := toolResult[protocol.DebugProcesses](r.agent, "list_processes", nil).Processes
	if !slices.ContainsFunc(listed, func(p protocol.DebugProcess) bool { return p.PID == server.pid && p.Language == r.language }) {
		r.t.Fatalf("process %d is not listed: %+v", server.pid, listed)
	}
	r.breakAt("answers", nil)
	// A process can be attached to again after a detach.
	for visit := 2; visit <= 4; visit += 2 {
		r.mustCall("debug_attach", with{"pid": server.pid})
		r.wantRefused("debug_attach", with{"pid": server.pid}, "being debugged already")
		answer := server.visit()
		r.callAndWait("debug_wait", nil).wantStop("breakpoint", "answers", fmt.Sprint("visits=", visit))
		if left := toolResult[protocol.DebugReport](r.agent, "debug_stop", nil).Program; left.State != protocol.ProgramDetached {
			r.t.Errorf("it was not detached from: %+v", left)
		}
		wantText(r.t, "the held answer", <-answer, fmt.Sprint("visit ", visit))
		r.in.wantNoDebugger()
		wantText(r.t, "the next answer", <-server.visit(), fmt.Sprint("visit ", visit+1))
	}
}

func followsChildren(r debugCase) {
	r.breakAt("returns", nil)
	r.mustCall("set_auto_attach", with{"enabled": true})
	child := r.launch("parent").wantStop("breakpoint", "returns", "sum=6").Program
	if child.Parent == 0 {
		r.t.Fatalf("the stop is no child's: %+v", child)
	}
	r.mustCall("debug_stop", with{"id": child.Parent})
	eventually(r.t, "the child to end with its parent", func() bool {
		return r.in.run("test", "-e", fmt.Sprint("/proc/", child.PID)).status != 0
	})
	if after := r.callAndWait("debug_wait", with{"id": child.ID}); after.Program.State != protocol.ProgramExited {
		r.t.Errorf("the child is said to run on: %v", after)
	}
}
