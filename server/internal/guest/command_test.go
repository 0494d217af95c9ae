//go:build linux

package guest_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/guest"
	"github.com/carrel-dev/carrel/server/protocol"
)

func sh(script string) protocol.Exec { return protocol.Exec{Argv: []string{"sh", "-c", script}} }

func (s *sandbox) run(request protocol.Exec) *channel {
	s.Helper()
	c := s.open(request)
	c.end()
	return c
}

func TestCommandResults(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	s.must(os.Mkdir(filepath.Join(s.dir, "bin"), 0o700))
	s.must(os.Symlink("/bin/echo", filepath.Join(s.dir, "bin", "own")))
	s.write("bin/plain", nil)
	argv := func(words ...string) []string { return words }
	for name, c := range map[string]struct {
		request          protocol.Exec
		out, stderr, why string
		code             int
		refused          bool
	}{
		"streams apart":      {request: sh("echo out; echo err >&2; exit 3"), out: "out\n", stderr: "err\n", code: 3},
		"no shell":           {request: protocol.Exec{Argv: argv("echo", "$HOME; *")}, out: "$HOME; *\n"},
		"signal":             {request: sh("kill -TERM $$"), code: 143},
		"own PATH":           {request: protocol.Exec{Argv: argv("own", "hi"), Env: argv("PATH=bin")}, out: "hi\n"},
		"overriding":         {request: protocol.Exec{Argv: argv("printenv", "TERM"), Env: argv("TERM=dumb")}, out: "dumb\n"},
		"relative folder":    {request: protocol.Exec{Argv: argv("./own", "hi"), Dir: "bin"}, out: "hi\n"},
		"absolute folder":    {request: protocol.Exec{Argv: argv("pwd"), Dir: "/"}, out: "/\n"},
		"no input":           {request: protocol.Exec{Argv: argv("readlink", "/proc/self/fd/0"), NoInput: true}, out: "/dev/null\n"},
		"missing":            {request: protocol.Exec{Argv: argv("no\x1bsuch")}, code: 127, why: `"no\x1bsuch": command not found`},
		"missing path":       {request: protocol.Exec{Argv: argv("./nothing")}, code: 127, why: "no such file"},
		"long name":          {request: protocol.Exec{Argv: argv(strings.Repeat("é", 60_000))}, code: 127, why: "é…"},
		"not executable":     {request: protocol.Exec{Argv: argv("bin/plain")}, code: 126, why: "permission denied"},
		"the same, in PATH":  {request: protocol.Exec{Argv: argv("plain"), Env: argv("PATH=bin")}, code: 126, why: "permission denied"},
		"missing folder":     {request: protocol.Exec{Argv: argv("pwd"), Dir: "nowhere"}, refused: true, why: `nowhere": no such file`},
		"file as the folder": {request: protocol.Exec{Argv: argv("pwd"), Dir: "bin/plain"}, refused: true, why: "not a directory"},
		"no command":         {refused: true, why: "Name a command"},
	} {
		got := s.run(c.request)
		why := ""
		if got.closed.Error != nil {
			why = got.closed.Error.Message
		}
		if string(got.out) != c.out || string(got.stderr) != c.stderr || got.closed.ExitCode != c.code ||
			(got.closed.Reason == protocol.ClosedError) != c.refused || (why == "") != (c.why == "") ||
			!strings.Contains(why, c.why) || len(why) > 1024 {
			t.Errorf("%s: got %q, %q, %+v, %q", name, got.out, got.stderr, got.closed, why)
		}
	}
}

func TestCommandPassesLargeInputToBothOutputs(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	want := text(5 << 20)
	c := s.open(sh("tee /dev/stderr"))
	c.send(want)
	s.must(c.stream.Send(protocol.EndInput{}))
	if end := c.end(); end.ExitCode != 0 || !bytes.Equal(c.out, want) || !bytes.Equal(c.stderr, want) {
		t.Errorf("got %d and %d of %d bytes, and %+v", len(c.out), len(c.stderr), len(want), end)
	}
}

func TestOutputWaitsForASlowReaderAfterTheCommandEnds(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	want := text(protocol.OutputWindow + 50_000)
	s.write("text", want)
	c := s.open(sh("cat text; (sleep 0.3; echo >later) &"))
	s.await("later", 1) // The guest has by now stopped waiting for more output.
	if c.end(); !bytes.Equal(c.out, want) {
		t.Errorf("got %d of %d bytes", len(c.out), len(want))
	}
}

func TestClosedInputStallsNoSender(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	c := s.open(sh("exec sleep 600 <&-"))
	c.send(text(4 * protocol.InputWindow))
	s.must(c.stream.Send(protocol.Signal{Signal: "INT"}))
	if end := c.end(); end.ExitCode != 130 {
		t.Errorf("got %+v", end)
	}
}

func TestTimeoutKillsTheGroup(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	request := sh("sleep 600 & echo $! >pid; wait")
	request.TimeoutMS = 2000
	if end := s.run(request).closed; end.Reason != protocol.ClosedTimeout || end.ExitCode != 137 {
		t.Errorf("got %+v", end)
	}
	pid := s.pidIn("pid")
	s.eventually("the child's end", func() bool { return !alive(pid) })
}

func TestEndOfTheStreamKillsTheGroup(t *testing.T) {
	for name, end := range map[string]func(*channel) error{
		"closed":    func(c *channel) error { return c.stream.Close() },
		"link lost": func(c *channel) error { return c.link.Close() },
		"closed behind unread input": func(c *channel) error {
			c.must(c.stream.SendData(protocol.StreamData, make([]byte, protocol.InputWindow+2*protocol.MaxPayload)))
			return c.stream.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, guest.Options{})
			c := s.open(sh("sleep 600 & echo $! >pid; yes"))
			pid := s.pidIn("pid")
			s.must(end(c))
			s.eventually("the child's end", func() bool { return !alive(pid) })
		})
	}
}

func TestDaemonNeitherHangsTheResultNorDiesOfIt(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	c := s.run(sh("(until [ -e go ] || [ ! -d $HOME ]; do sleep 0.01; done; head -c 300000 /dev/zero && echo >survived) & echo started"))
	if string(c.out) != "started\n" || c.closed.ExitCode != 0 {
		t.Errorf("got %q and %+v", c.out, c.closed)
	}
	s.write("go", nil)
	s.await("survived", 1)
}

func TestCommandsAreBounded(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	var last *channel
	for range 64 {
		last = s.open(sh("echo up; exec cat"))
		last.expect("up")
	}
	if end := s.run(sh("true")).closed; end.Error == nil || end.Error.Code != protocol.CodeLimit {
		t.Errorf("the 65th gave %+v", end)
	}
	s.must(last.stream.Send(protocol.EndInput{}))
	last.end()
	if end := s.run(sh("true")).closed; end.Reason != protocol.ClosedExit {
		t.Errorf("after one ended, got %+v", end)
	}
}
