package guestclient

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// A command's output is read at this rate, and each frame counts as at least minFrameCost.
const (
	outputBytesPerSecond = 32 << 20
	outputBurst          = 16 << 20
	minFrameCost         = 2 << 10
)

// execChannel is the channel number in a Process's messages. Each command has a stream of its own, so any number will do.
const execChannel = 1

// Process is a command that the server runs in a sandbox.
type Process struct {
	x        *Exchange
	detached chan int
	done     chan struct{}
	// These are set before done is closed.
	exit protocol.ChannelClosed
	err  error
}

// Exec starts a command, which is closed when ctx ends. Its output is passed in order to stdout and
// stderr, which may be nil and must not keep their argument.
func (c Client) Exec(ctx context.Context, request protocol.Exec, stdout, stderr func([]byte)) (*Process, error) {
	request.Channel = execChannel
	if err := schema.Check(request); err != nil {
		return nil, err
	}
	x, err := c.Forward(ctx, request, 0)
	if err != nil {
		return nil, err
	}
	p := &Process{x: x, detached: make(chan int, 1), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer x.Close()
		p.exit, p.err = p.readUntilExit(stdout, stderr)
	}()
	return p, nil
}

func (p *Process) readUntilExit(stdout, stderr func([]byte)) (protocol.ChannelClosed, error) {
	limiter := rate.NewLimiter(outputBytesPerSecond, outputBurst)
	var received, acked int64
	for {
		message, frame, err := p.x.Next()
		if err != nil {
			return protocol.ChannelClosed{}, err
		}
		time.Sleep(limiter.ReserveN(time.Now(), max(len(frame.Data), minFrameCost)).Delay())
		switch m := message.(type) {
		case nil:
			output := stdout
			if frame.Stream == protocol.StreamStderr {
				output = stderr
			}
			if output != nil {
				output(frame.Data)
			}
			received += int64(len(frame.Data))
			if received-acked >= protocol.AckEvery {
				acked = received
				_ = p.x.Send(protocol.Ack{Channel: execChannel, Bytes: received})
			}
		case *protocol.InputAck:
		case *link.Detached:
			select {
			case p.detached <- m.PID:
			default:
			}
		case *protocol.ChannelClosed:
			return *m, nil
		default:
			return protocol.ChannelClosed{}, p.x.Violation()
		}
	}
}

// Detach lets the command outlive its stream by grace, or indefinitely if grace is negative.
// It returns the command's PID, or 0 if the command has ended.
func (p *Process) Detach(ctx context.Context, grace time.Duration) (int, error) {
	_ = p.x.Send(link.Detach{GraceMS: grace.Milliseconds()})
	select {
	case pid := <-p.detached:
		return pid, nil
	case <-p.done:
		return 0, p.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Write sends input. It fails once the command's stream has ended.
func (p *Process) Write(b []byte) (int, error) {
	return len(b), p.x.stream.SendData(protocol.StreamData, b)
}

// EndInput closes the command's input.
func (p *Process) EndInput() { _ = p.x.Send(protocol.EndInput{Channel: execChannel}) }

// Signal sends a signal to the command's process group.
func (p *Process) Signal(name string) {
	_ = p.x.Send(protocol.Signal{Channel: execChannel, Signal: name})
}

// Done is closed once the command has ended and all its output has been passed on, or the guest is out of reach.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit waits for Done, and returns how the command ended.
func (p *Process) Exit() (protocol.ChannelClosed, error) {
	<-p.done
	return p.exit, p.err
}

// Close ends the command's stream. The guest then kills the command, unless it was detached.
func (p *Process) Close() { _ = p.x.Close() }
