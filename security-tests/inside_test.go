package securitytests

import (
	"io"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// inside is a connection to a session, for running things in its sandbox.
type inside struct {
	t *testing.T
	*client.Conn
}

// enter connects to the first session.
func (c *carrel) enter() inside {
	c.t.Helper()
	return c.enterSession(c.ready.Session)
}

func (c *carrel) enterSession(id string) inside {
	c.t.Helper()
	conn := must(c.api.Connect(bounded(c.t), id))(c.t)
	c.t.Cleanup(func() { _ = conn.Close() })
	return inside{c.t, conn}
}

// run runs a command to its end.
func (in inside) run(argv ...string) outcome {
	in.t.Helper()
	var stdout, stderr strings.Builder
	// With an empty input it asks nothing that the last release's server would refuse.
	result := must(in.Exec(bounded(in.t), client.Command{Argv: argv, Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr}))(in.t)
	return outcome{stdout.String(), stderr.String() + result.Problem, result.ExitCode}
}

// sh runs a bash script that must succeed, and returns its output, trimmed.
func (in inside) sh(script string) string {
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
	output *transcript
}

// shell opens a terminal and waits for its prompt.
func (in inside) shell() shell {
	in.t.Helper()
	terminal := must(in.OpenTerminal(bounded(in.t), protocol.OpenTerminal{Cols: 200, Rows: 50}))(in.t)
	sh := in.attach(terminal.ID)
	sh.expect("$ ")
	return sh
}

func (in inside) attach(terminal string) shell {
	in.t.Helper()
	sh := shell{in.t, terminal, must(in.Attach(bounded(in.t), protocol.Attach{Terminal: terminal}))(in.t), &transcript{}}
	go func() { _, _ = io.Copy(sh.output, sh.Terminal) }()
	return sh
}

// enter types a line.
func (sh shell) enter(line string) {
	sh.t.Helper()
	must(io.WriteString(sh.Terminal, line+"\r"))(sh.t)
}

// expect waits for text. What was typed is echoed, so expect a result that was
// not typed, such as "42" from "echo $((6*7))".
func (sh shell) expect(text string) {
	sh.t.Helper()
	eventually(sh.t, "the terminal to show "+text, func() bool { return strings.Contains(sh.output.String(), text) })
}
