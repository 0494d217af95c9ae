package securitytests

import (
	"io"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// sandboxConn is a connection to a session, for running things in its sandbox.
type sandboxConn struct {
	t *testing.T
	*client.Conn
}

// connect connects to the first session.
func (c *carrel) connect() sandboxConn {
	c.t.Helper()
	return c.connectTo(c.ready.Session)
}

func (c *carrel) connectTo(id string) sandboxConn {
	c.t.Helper()
	conn := must(c.api.Connect(testCtx(c.t), id))(c.t)
	c.t.Cleanup(func() { _ = conn.Close() })
	return sandboxConn{c.t, conn}
}

// run runs a command to its end.
func (in sandboxConn) run(argv ...string) commandResult {
	in.t.Helper()
	var stdout, stderr strings.Builder
	// The last release's server would refuse a command with no input, so this gives an empty one.
	result := must(in.Exec(testCtx(in.t), client.Command{Argv: argv, Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr}))(in.t)
	return commandResult{stdout.String(), stderr.String() + result.Problem, result.ExitCode}
}

// sh runs a bash script that must succeed, and returns its output, trimmed.
func (in sandboxConn) sh(script string) string {
	in.t.Helper()
	got := in.run("bash", "-ec", script)
	if got.status != 0 {
		in.t.Fatalf("%s\n%+v", script, got)
	}
	return strings.TrimSpace(got.stdout)
}

// shell is a view of a terminal that keeps all of its output.
type shell struct {
	t  *testing.T
	id string
	*client.Terminal
	output *syncBuffer
}

// shell opens a terminal and waits for its prompt.
func (in sandboxConn) shell() shell {
	in.t.Helper()
	terminal := must(in.OpenTerminal(testCtx(in.t), protocol.OpenTerminal{Cols: 200, Rows: 50}))(in.t)
	sh := in.attach(terminal.ID)
	sh.expect("$ ")
	return sh
}

func (in sandboxConn) attach(terminal string) shell {
	in.t.Helper()
	sh := shell{in.t, terminal, must(in.Attach(testCtx(in.t), protocol.Attach{Terminal: terminal}))(in.t), &syncBuffer{}}
	go func() { _, _ = io.Copy(sh.output, sh.Terminal) }()
	return sh
}

// typeLine types a line.
func (sh shell) typeLine(line string) {
	sh.t.Helper()
	must(io.WriteString(sh.Terminal, line+"\r"))(sh.t)
}

// expect waits for text. What was typed is echoed, so expect a result that was
// not typed, such as "42" from "echo $((6*7))".
func (sh shell) expect(text string) {
	sh.t.Helper()
	eventually(sh.t, "the terminal to show "+text, func() bool { return strings.Contains(sh.output.String(), text) })
}
