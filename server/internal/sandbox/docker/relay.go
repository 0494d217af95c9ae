package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// Endpoint implements sandbox.Runtime. A container's LinkAddress is the path of its socket,
// or is empty where a socket cannot cross a mount and an exec carries the link.
func (d *Docker) Endpoint(c sandbox.Container) (sandbox.Endpoint, error) {
	if c.LinkAddress == "" {
		return sandbox.Endpoint{Dial: func(ctx context.Context) (net.Conn, error) { return d.relay(ctx, c.ID) }}, nil
	}
	// The sandbox's uid is not the server's. The socket's parent folders keep the host's other users out.
	listener, err := unixsock.Listen(c.LinkAddress, 0o666)
	if err != nil {
		return sandbox.Endpoint{}, err
	}
	return sandbox.Endpoint{Listener: listener, Advice: `If sockets cannot cross a mount on this engine, set "sandbox.link: exec"`}, nil
}

// relay connects to the guest through the stdio of an exec. The context bounds only the connecting.
func (d *Docker) relay(ctx context.Context, containerID string) (net.Conn, error) {
	// The client library ignores its context while it upgrades a connection,
	// so each one is closed from here if the call is abandoned.
	abandoned, abandon := context.WithCancel(context.WithoutCancel(ctx))
	dial := func(ctx context.Context, path string) (net.Conn, error) {
		conn, err := unixsock.Dial(ctx, path)
		if err == nil {
			context.AfterFunc(abandoned, func() { _ = conn.Close() })
		}
		return conn, err
	}
	var stream types.HijackedResponse
	err := d.callVia(ctx, dial, func(ctx context.Context, api *client.Client) error {
		exec, err := api.ContainerExecCreate(ctx, containerID, spec.Relay())
		if err != nil {
			return err
		}
		stop := context.AfterFunc(ctx, abandon)
		stream, err = api.ContainerExecAttach(ctx, exec.ID, container.ExecAttachOptions{})
		if !stop() {
			return ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("attach to the sandbox's relay: %w", err)
		}
		return nil
	})
	if err != nil {
		abandon()
		return nil, err
	}
	stdout, sink := net.Pipe()
	conn := &relayConn{Conn: stream.Conn, stdout: stdout, done: make(chan struct{}), release: abandon}
	go func() {
		defer close(conn.done)
		defer sink.Close()
		// However the stream ends, the reader sees EOF and the link is lost.
		_, _ = stdcopy.StdCopy(sink, io.Discard, stream.Reader)
	}()
	return conn, nil
}

// relayConn writes to an exec's stdin and reads its stdout.
type relayConn struct {
	net.Conn          // to the proxy; what it reads is framed by the engine
	stdout   net.Conn // the payload of the stdout frames
	done     chan struct{}
	release  context.CancelFunc
}

func (c *relayConn) Read(p []byte) (int, error) { return c.stdout.Read(p) }

func (c *relayConn) SetReadDeadline(t time.Time) error {
	// A pipe whose far end closed takes no deadline, and needs none.
	if err := c.stdout.SetReadDeadline(t); !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return nil
}

func (c *relayConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *relayConn) Close() error {
	err := errors.Join(c.Conn.Close(), c.stdout.Close())
	c.release()
	<-c.done
	return err
}
