package driver

import (
	"context"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// AdapterGrace is how long an adapter has to detach from its program, once the adapter's input has ended.
	AdapterGrace = 5 * time.Second
	// GraceForever is the grace period of a command that is to outlive the server.
	GraceForever = -time.Millisecond
)

// Command is something to run in a sandbox.
type Command struct {
	Argv, Env []string
	Dir       string
	// Grace is how long the command has to exit by itself, once it is closed or its link breaks.
	Grace time.Duration
	// Stdout and Stderr are called in the order of the output, and must not keep their argument.
	Stdout, Stderr func([]byte)
}

// Process is a command that was started.
type Process struct{ *guestclient.Process }

// Start runs a command, which is closed when ctx ends.
func (s Sandbox) Start(ctx context.Context, c Command) (*Process, error) {
	started, err := s.Guest().Exec(ctx, protocol.Exec{Argv: c.Argv, Dir: c.Dir, Env: c.Env}, c.Stdout, c.Stderr)
	if err != nil {
		return nil, err
	}
	p := &Process{started}
	if c.Grace != 0 {
		if _, err := p.Detach(ctx, c.Grace); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

// Detach changes the command's grace period. It returns the command's PID, or 0 if the command has ended.
func (p *Process) Detach(ctx context.Context, grace time.Duration) (int, error) {
	pid, err := p.Process.Detach(ctx, grace)
	if pid == 0 && err == nil {
		_, err = p.exitCode() // The command may not have started at all.
	}
	return pid, err
}

// Wait returns the command's exit code.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.Done():
		return p.exitCode()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (p *Process) exitCode() (int, error) {
	exit, err := p.Exit()
	if exit.Error != nil {
		err = Errorf("%s", exit.Error.Message)
	}
	return exit.ExitCode, err
}

// End closes the command's input, and kills the command unless it exits within AdapterGrace.
func (p *Process) End() {
	defer p.Close()
	for _, askToEnd := range []func(){p.EndInput, func() { p.Signal("KILL") }} {
		go askToEnd()
		select {
		case <-p.Done():
			return
		case <-time.After(AdapterGrace):
		}
	}
}

// StartDebuggee starts a session's program. Its output goes to Events.Output, unless c has its own Stdout or Stderr.
func (h Host) StartDebuggee(ctx context.Context, c Command) (*Process, error) {
	show := func(b []byte) { h.Output(string(b)) }
	if c.Stdout == nil {
		c.Stdout = show
	}
	if c.Stderr == nil {
		c.Stderr = show
	}
	p, err := h.Start(ctx, c)
	if err == nil {
		p.EndInput()
		h.Started(p)
	}
	return p, err
}
