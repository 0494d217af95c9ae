//go:build linux

package debug

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	godap "github.com/google/go-dap"

	"github.com/carrel-dev/carrel/server/internal/testenv"
)

type object = map[string]any

// fakeAdapter speaks the Debug Adapter Protocol on loopback. Each connection debugs an imaginary program, which runs
// through the lines of testSource and then exits with code 7. An attached program, or one with an argument, never exits.
type fakeAdapter struct {
	listener net.Listener

	mu    sync.Mutex
	conns []*adapterConn
	// intercept, if set, sees each request first. It returns true if the adapter is to do nothing more with it.
	intercept func(*adapterConn, dapRequest) bool
	// log has the commands that were received, some with an argument.
	log []string
}

type dapRequest struct {
	Seq       int
	Command   string
	Arguments struct {
		Args, Filters                    []string
		Breakpoints                      []struct{ Line int }
		VariablesReference, Start, Count int
		Expression                       string
		TerminateDebuggee                bool
	}
}

// adapterConn is one debugged program. Only the goroutine that serves it uses its state.
type adapterConn struct {
	net.Conn
	line            int
	breakpoints     []int
	endless, throws bool
}

func newFakeAdapter(t *testing.T) *fakeAdapter {
	a := &fakeAdapter{listener: testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)}
	t.Cleanup(func() { _ = a.listener.Close() })
	go func() {
		for {
			conn, err := a.listener.Accept()
			if err != nil {
				return
			}
			go a.serve(&adapterConn{Conn: conn})
		}
	}()
	return a
}

func (a *fakeAdapter) setIntercept(intercept func(*adapterConn, dapRequest) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.intercept = intercept
}

// count returns how often the log has an entry.
func (a *fakeAdapter) count(entry string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(a.log), func(other string) bool { return other != entry }))
}

func (a *fakeAdapter) latest() *adapterConn {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.conns[len(a.conns)-1]
}

func (a *fakeAdapter) serve(c *adapterConn) {
	defer c.Close()
	a.mu.Lock()
	a.conns = append(a.conns, c)
	a.mu.Unlock()
	in := bufio.NewReader(c)
	for {
		var r dapRequest
		if data, err := godap.ReadBaseMessage(in); err != nil || json.Unmarshal(data, &r) != nil {
			return
		}
		entry := r.Command
		switch r.Command {
		case "disconnect":
			entry = fmt.Sprint("disconnect kill=", r.Arguments.TerminateDebuggee)
		case "setBreakpoints":
			entry = fmt.Sprint("setBreakpoints ", r.Arguments.Breakpoints)
		}
		a.mu.Lock()
		a.log = append(a.log, entry)
		intercept := a.intercept
		a.mu.Unlock()
		if intercept == nil || !intercept(c, r) {
			c.handle(r)
		}
	}
}

func (c *adapterConn) send(message object) {
	body, _ := json.Marshal(message)
	_, _ = fmt.Fprintf(c, "Content-Length: %d\r\n\r\n%s", len(body), body)
}

func (c *adapterConn) event(name string, body object) {
	c.send(object{"type": "event", "event": name, "body": body})
}

func (c *adapterConn) reply(r dapRequest, body object) {
	c.send(object{"type": "response", "request_seq": r.Seq, "success": true, "body": body})
}

func (c *adapterConn) refuse(r dapRequest, message string) {
	c.send(object{"type": "response", "request_seq": r.Seq, "message": message})
}

func (c *adapterConn) stop(reason string) {
	c.event("stopped", object{"reason": reason, "threadId": 1})
}

func (c *adapterConn) handle(r dapRequest) {
	if r.Command == "evaluate" && r.Arguments.Expression == "fail" {
		c.refuse(r, "cannot use "+stored)
		return
	}
	c.reply(r, c.responseTo(r))
	switch r.Command {
	case "launch", "attach":
		c.endless = r.Command == "attach" || len(r.Arguments.Args) > 0
		c.event("initialized", nil)
	case "setExceptionBreakpoints":
		c.throws = len(r.Arguments.Filters) > 0
	case "configurationDone", "continue":
		c.run()
	case "next", "stepIn", "stepOut":
		c.line++
		c.stop("step")
	case "pause":
		c.stop("pause")
	}
}

func (c *adapterConn) run() {
	c.event("output", object{"output": fmt.Sprintf("from line %d with %s\n", c.line, stored)})
	for c.line < strings.Count(testSource, "\n") {
		c.line++
		if slices.Contains(c.breakpoints, c.line) {
			c.stop("breakpoint")
			return
		}
	}
	switch {
	case c.throws:
		c.stop("exception")
	case !c.endless:
		c.event("exited", object{"exitCode": 7})
	}
}

// The adapter's references to values.
const (
	localsRef = iota + 1
	listRef
	listLength = pageItems + 20
)

func (c *adapterConn) responseTo(r dapRequest) object {
	var items []object
	switch r.Command {
	case "initialize":
		return object{
			"supportsConfigurationDoneRequest": true, "supportsConditionalBreakpoints": true, "supportsExceptionInfoRequest": true,
			"exceptionBreakpointFilters": []object{{"filter": "uncaught"}},
		}
	case "setBreakpoints":
		c.breakpoints = nil
		for _, b := range r.Arguments.Breakpoints {
			c.breakpoints = append(c.breakpoints, b.Line)
			items = append(items, object{"id": b.Line, "verified": true})
		}
		return object{"breakpoints": items}
	case "threads":
		return object{"threads": []object{{"id": 1, "name": "main"}, {"id": 2, "name": "other"}}}
	case "stackTrace":
		return object{"stackFrames": []object{
			{"id": 1, "name": "work", "line": c.line, "source": object{"path": "/workspace/main.fake"}},
			{"id": 2, "name": "start", "line": 1, "source": object{"path": "/lib/runtime.fake"}},
		}}
	case "scopes":
		return object{"scopes": []object{{"name": "Locals", "variablesReference": localsRef}}}
	case "variables":
		if r.Arguments.VariablesReference == listRef {
			for i := range r.Arguments.Count {
				items = append(items, object{"name": fmt.Sprint(r.Arguments.Start + i)})
			}
			return object{"variables": items}
		}
		return object{"variables": []object{
			{"name": "key", "value": stored},
			{"name": "list", "variablesReference": listRef, "indexedVariables": listLength},
			{"name": "text", "value": strings.Repeat("x", maxListedText+1)},
			{"name": "password", "value": "[1 2 3]", "variablesReference": listRef},
		}}
	case "evaluate":
		return object{"result": "value of " + r.Arguments.Expression}
	case "exceptionInfo":
		return object{"exceptionId": "Boom", "description": "bad " + stored}
	}
	return nil
}
