package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	usualSeconds = 60
	// maxCommandTime is the longest that a command may run.
	maxCommandTime = 10 * time.Minute
	// keptEnd is how much is kept of each end of each of a command's outputs.
	keptEnd = pageBytes / 4
)

func commandTools() []tool {
	return []tool{{
		name: "run_command", outside: true, add: handler(runCommand),
		description: "Run a shell command in the sandbox, with no input, and wait for it. Long output loses its middle: send it to a file, and page through that with read_file. What it leaves in the background keeps running.",
	}}
}

type command struct {
	Command        string `json:"command" jsonschema:"for sh -c"`
	Dir            string `json:"dir,omitempty" jsonschema:"the default is /workspace"`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty" jsonschema:"60 by default, and at most 600"`
}

type outcome struct {
	ExitCode  int     `json:"exit_code"`
	TimedOut  bool    `json:"timed_out,omitempty"`
	Untrusted outputs `json:"untrusted"`
}

type outputs struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

// ends keeps the start and the end of what is written.
type ends struct {
	start, end []byte
	omitted    int
}

func (e *ends) add(p []byte) {
	n := min(len(p), keptEnd-len(e.start))
	e.start, e.end = append(e.start, p[:n]...), append(e.end, p[n:]...)
	if extra := len(e.end) - keptEnd; extra > 0 {
		e.end, e.omitted = append(e.end[:0], e.end[extra:]...), e.omitted+extra
	}
}

func (e *ends) String() string {
	gap := ""
	if e.omitted > 0 {
		gap = fmt.Sprintf("\n[%d bytes are left out]\n", e.omitted)
	}
	return strings.ToValidUTF8(string(e.start)+gap+string(e.end), "\uFFFD")
}

func runCommand(c call, in command) (outcome, error) {
	if in.TimeoutSeconds < 0 || in.TimeoutSeconds > int(maxCommandTime.Seconds()) {
		return outcome{}, invalid(`"timeout_seconds" must be from 1 to %.0f`, maxCommandTime.Seconds())
	}
	timeout := time.Duration(cmp.Or(in.TimeoutSeconds, usualSeconds)) * time.Second
	request := protocol.Exec{Argv: []string{"sh", "-c", in.Command}, Dir: in.Dir, TimeoutMS: timeout.Milliseconds(), NoInput: true}
	ctx, cancel := context.WithTimeout(c.ctx, timeout+guestTimeout)
	defer cancel()
	var stdout, stderr ends
	process, err := c.session.Guest().Exec(ctx, request, stdout.add, stderr.add)
	if err != nil {
		return outcome{}, err
	}
	process.EndInput()
	exit, err := process.Exit()
	if err != nil {
		return outcome{}, err
	}
	if exit.Error != nil {
		return outcome{}, exit.Error
	}
	return outcome{exit.ExitCode, exit.Reason == protocol.ClosedTimeout, outputs{stdout.String(), stderr.String()}}, nil
}
