package securitytests

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestNodeStopsForWhatItsEngineTakesForCaught(t *testing.T) {
	t.Parallel()
	c := up(t)
	c.enter().sh(`echo 'await 1; throw new Error("late")' >late.mjs; echo '(function f() { f() })()' >deep.js`)
	a := c.agent(t)
	a.do("set_exception_breakpoints", with{"mode": "uncaught"})
	for program, message := range map[string]string{"late.mjs": "late", "deep.js": "Maximum call stack"} {
		wantText(t, program, fmt.Sprint(a.drive("debug_launch", with{"program": program}).Exception), message, program)
		a.drive("debug_continue", nil).exited(false, message)
	}
}

func TestTwoRestartsAtOnceLeaveOneProgram(t *testing.T) {
	t.Parallel()
	c := up(t)
	c.plant("node")
	a := c.agent(t)
	a.do("set_breakpoint", with{"path": "shop.js", "text": "adds"})
	a.drive("debug_launch", with{"program": "shop.js"})
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() { _ = a.try("debug_restart", with{"id": 1}, nil) })
	}
	both.Wait()
	if state := use[protocol.DebugState](a, "debug_status", nil); len(state.Programs) != 1 {
		t.Errorf("got %+v", state.Programs)
	}
}

func TestPythonAnswersAgainAfterAnOversizedValue(t *testing.T) {
	t.Parallel()
	c := up(t)
	c.plant("python")
	a := c.agent(t)
	a.do("set_breakpoint", with{"path": "shop.py", "text": "adds"})
	a.drive("debug_launch", with{"program": "shop.py"})
	large := use[protocol.DebugVariable](a, "evaluate", with{"expression": "['é' * 60000] * 50"})
	a.refused("get_variables", with{"ref": large.Ref}, "over the limit")
	a.drive("debug_step", nil).at("step", "calls")
}

func TestASecretInTheDebuggersCodeReachesNoReceiptAndNoAgent(t *testing.T) {
	t.Parallel()
	c := up(t, "CARREL_DEBUG_ASK=breakpoint")
	c.plant("node")
	gateway{carrel: c}.store("SHOP", storedSecret)
	a, done := c.agent(t), make(chan error, 1)
	go func() {
		done <- a.try("set_breakpoint", with{"path": "shop.js", "text": "adds", "condition": fmt.Sprintf("key == %q", storedSecret)}, nil)
	}()
	var pending []protocol.Approval
	eventually(t, "the prompt", func() bool {
		pending = must(c.api.Approvals(bounded(t)))(t)
		return len(pending) == 1
	})
	wantText(t, "the prompt", pending[0].Subject, storedSecret)
	c.line("approvals", "allow", pending[0].ID)
	check(t, <-done)
	for _, seen := range []any{must(c.api.Receipts(bounded(t), client.ReceiptQuery{Limit: 1000}))(t), use[protocol.DebugState](a, "debug_status", nil)} {
		if text := fmt.Sprint(seen); strings.Contains(text, storedSecret) || !strings.Contains(text, `key == `) {
			t.Errorf("got %s", text)
		}
	}
}
