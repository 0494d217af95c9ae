package securitytests

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestNodeStopsForUncaughtExceptionsThatV8ReportsAsCaught(t *testing.T) {
	t.Parallel()
	c := up(t)
	c.connect().sh(`echo 'await 1; throw new Error("late")' >late.mjs; echo '(function f() { f() })()' >deep.js`)
	a := c.agent(t)
	a.mustCall("set_exception_breakpoints", with{"mode": "uncaught"})
	for program, message := range map[string]string{"late.mjs": "late", "deep.js": "Maximum call stack"} {
		wantText(t, program, fmt.Sprint(a.callAndWait("debug_launch", with{"program": program}).Exception), message, program)
		a.callAndWait("debug_continue", nil).wantExit(false, message)
	}
}

func TestTwoRestartsAtOnceLeaveOneProgram(t *testing.T) {
	t.Parallel()
	c := up(t)
	c.copyShop("node")
	a := c.agent(t)
	a.mustCall("set_breakpoint", with{"path": "shop.js", "text": "adds"})
	a.callAndWait("debug_launch", with{"program": "shop.js"})
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() { _ = a.call("debug_restart", with{"id": 1}, nil) })
	}
	both.Wait()
	if state := toolResult[protocol.DebugState](a, "debug_status", nil); len(state.Programs) != 1 {
		t.Errorf("got %+v", state.Programs)
	}
}

func TestPythonAnswersAgainAfterAnOversizedValue(t *testing.T) {
	t.Parallel()
	c := up(t)
	c.copyShop("python")
	a := c.agent(t)
	a.mustCall("set_breakpoint", with{"path": "shop.py", "text": "adds"})
	a.callAndWait("debug_launch", with{"program": "shop.py"})
	large := toolResult[protocol.DebugVariable](a, "evaluate", with{"expression": "['é' * 60000] * 50"})
	a.wantRefused("get_variables", with{"ref": large.Ref}, "over the limit")
	a.callAndWait("debug_step", nil).wantStop("step", "calls")
}

func TestASecretInTheDebuggersCodeReachesNoReceiptAndNoAgent(t *testing.T) {
	t.Parallel()
	c := up(t, "CARREL_DEBUG_ASK=breakpoint")
	c.copyShop("node")
	gateway{carrel: c}.storeSecret("SHOP", storedSecret)
	a, done := c.agent(t), make(chan error, 1)
	go func() {
		done <- a.call("set_breakpoint", with{"path": "shop.js", "text": "adds", "condition": fmt.Sprintf("key == %q", storedSecret)}, nil)
	}()
	var pending []protocol.Approval
	eventually(t, "the prompt", func() bool {
		pending = must(c.api.Approvals(testCtx(t)))(t)
		return len(pending) == 1
	})
	wantText(t, "the prompt", pending[0].Subject, storedSecret)
	c.mustCLI("approvals", "allow", pending[0].ID)
	check(t, <-done)
	for _, seen := range []any{
		must(c.api.Receipts(testCtx(t), client.ReceiptQuery{Limit: 1000}))(t), toolResult[protocol.DebugState](a, "debug_status", nil),
	} {
		if text := fmt.Sprint(seen); strings.Contains(text, storedSecret) || !strings.Contains(text, `key == `) {
			t.Errorf("got %s", text)
		}
	}
}
