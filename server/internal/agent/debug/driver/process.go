package driver

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// AdapterGrace is how long an adapter has to let go of its program, once its input has ended.
	AdapterGrace = 5 * time.Second
	// RunsOn is the grace of a command that outlives the server.
	RunsOn = -time.Millisecond

	// A command's output is read at this pace, and each piece counts as at least minCost.
	bytesPerSecond = 32 << 20
	minCost        = 2 << 10
)

// Command is something to run in a sandbox.
type Command struct {
	Argv, Env []string
	Dir       string
	// Grace is how long it has to end by itself once it is closed, or its link breaks.
	Grace time.Duration
	// Stdout and Stderr are called in the order of the output, and must not keep their argument.
	Stdout, Stderr func([]byte)
}

// Process is a command that was started.
type Process struct {
	stream *link.Stream
	kept   chan int
	done   chan struct{}
	// These are set before done is closed.
	code int
	err  error
}

// Start runs a command, which is closed when ctx ends.
func (s Sandbox) Start(ctx context.Context, c Command) (*Process, error) {
	request := protocol.Exec{Channel: 1, Argv: c.Argv, Dir: c.Dir, Env: c.Env}
	if err := schema.Check(request); err != nil {
		return nil, err
	}
	x, err := guestclient.Open(ctx, s.Link, request, 0)
	if err != nil {
		return nil, err
	}
	p := &Process{stream: x.Stream, kept: make(chan int, 1), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer p.stream.Close()
		p.code, p.err = p.follow(c)
	}()
	if c.Grace != 0 {
		if _, err := p.Keep(ctx, c.Grace); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

func (p *Process) follow(c Command) (int, error) {
	pace := rate.NewLimiter(bytesPerSecond, MaxMessage)
	for taken, acked := int64(0), int64(0); ; {
		frame, err := p.stream.Next()
		if err != nil {
			return 0, guestclient.ErrSilent
		}
		time.Sleep(pace.ReserveN(time.Now(), max(len(frame.Data), minCost)).Delay())
		if frame.Control == nil {
			if take := map[bool]func([]byte){false: c.Stdout, true: c.Stderr}[frame.Stream == protocol.StreamStderr]; take != nil {
				take(frame.Data)
			}
			if taken += int64(len(frame.Data)); taken-acked >= protocol.AckEvery {
				acked = taken
				_ = p.stream.Send(protocol.Ack{Channel: 1, Bytes: taken})
			}
			continue
		}
		message, err := schema.Guest(link.FromGuest, frame.Control)
		switch m := message.(type) {
		case *protocol.InputAck:
		case *link.Detached:
			select {
			case p.kept <- m.PID:
			default:
			}
		case *protocol.ChannelClosed:
			if err == nil && m.Error != nil {
				err = Failure("%s", m.Error.Message)
			}
			return m.ExitCode, err
		default:
			return 0, guestclient.ErrBroken
		}
	}
}

// Keep changes the command's grace. It returns its pid, or 0 if it has ended.
func (p *Process) Keep(ctx context.Context, grace time.Duration) (int, error) {
	_ = p.stream.Send(link.Detach{GraceMS: grace.Milliseconds()})
	select {
	case pid := <-p.kept:
		return pid, nil
	case <-p.done:
		return 0, p.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Write sends input.
func (p *Process) Write(b []byte) (int, error) {
	return len(b), p.stream.SendData(protocol.StreamData, b)
}

// EndInput closes its input.
func (p *Process) EndInput() { _ = p.stream.Send(protocol.EndInput{Channel: 1}) }

// Signal sends one to its group.
func (p *Process) Signal(name string) { _ = p.stream.Send(protocol.Signal{Channel: 1, Signal: name}) }

// Done is closed once it has ended and its output is taken, or it is out of reach.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns its exit code.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.done:
		return p.code, p.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Close leaves it to its grace.
func (p *Process) Close() { _ = p.stream.Close() }

// End closes its input, and kills it unless it ends within AdapterGrace.
func (p *Process) End() {
	defer p.Close()
	for _, urge := range []func(){p.EndInput, func() { p.Signal("KILL") }} {
		go urge()
		select {
		case <-p.done:
			return
		case <-time.After(AdapterGrace):
		}
	}
}

// Debuggee starts the program of a session. Its output goes to the host, unless the command takes it.
func (h Host) Debuggee(ctx context.Context, c Command) (*Process, error) {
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
		h.Runs(p)
	}
	return p, err
}
