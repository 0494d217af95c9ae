package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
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
	request := protocol.Exec{
		Channel: 1, Argv: []string{"sh", "-c", in.Command}, Dir: in.Dir, TimeoutMS: timeout.Milliseconds(), NoInput: true,
	}
	if err := schema.Check(request); err != nil {
		return outcome{}, err
	}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(c.ctx, timeout+guestTimeout)
	defer cancel()
	x, err := c.open(link.CapExec, request, timeout+guestTimeout)
	if err != nil {
		return outcome{}, err
	}
	defer x.Close()
	var written [2]ends
	for taken, err := int64(0), x.Send(protocol.EndInput{Channel: 1}); err == nil; {
		message, frame, nextErr := x.Next()
		switch m := message.(type) {
		case nil:
			if nextErr != nil {
				return outcome{}, nextErr
			}
			written[frame.Stream].add(frame.Data)
			taken += int64(len(frame.Data))
			err = x.Send(protocol.Ack{Channel: 1, Bytes: taken})
		case *protocol.ChannelClosed:
			if m.Error != nil {
				return outcome{}, m.Error
			}
			return outcome{m.ExitCode, m.Reason == protocol.ClosedTimeout, outputs{written[0].String(), written[1].String()}}, nil
		default:
			return outcome{}, guestclient.ErrBroken
		}
	}
	return outcome{}, guestclient.ErrSilent
}
