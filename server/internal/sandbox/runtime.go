// Package sandbox makes and ends the containers that sessions run in.
package sandbox

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// Runtime is all that the server needs of a container engine. Its errors say
// what to do, in words fit for the user.
type Runtime interface {
	// Create makes a hardened container and its mounts, and does not start
	// it. It fails if the engine cannot apply every protection.
	Create(ctx context.Context, req Request) (Container, error)
	Start(ctx context.Context, containerID string) error
	// Remove kills and removes a container. One that is gone is no error.
	Remove(ctx context.Context, containerID string) error
	// SetPaused freezes a container or thaws it. One that is so already is no error.
	SetPaused(ctx context.Context, containerID string, paused bool) error
	// Inspect returns ErrGone for a container that does not exist.
	Inspect(ctx context.Context, containerID string) (State, error)
	// Current reports whether a container is just what Create would make of its request now.
	Current(ctx context.Context, containerID string) (bool, error)
	// List returns the ids of this installation's containers, in any state.
	List(ctx context.Context) ([]string, error)
	// CPUTime returns the processor time that a container has used.
	CPUTime(ctx context.Context, containerID string) (time.Duration, error)
	// Relay returns a connection to the guest of a container that has no
	// LinkSocket. The context bounds only the making of it.
	Relay(ctx context.Context, containerID string) (net.Conn, error)
}

// ErrGone means that the engine has no such container.
var ErrGone = errors.New("the container is gone")

// Request describes a sandbox. Its ids are 16 characters of a-z and 0-9, made
// by the server.
type Request struct {
	// Role is empty for a sandbox.
	Role      spec.Role
	ID        string
	ProjectID string
	// Workspace is the project's folder on the host.
	Workspace string
	// Memory is the limit in bytes.
	Memory int64
	// Target is the container whose processes a sidecar sees.
	Target string
}

// Container is a sandbox that exists.
type Container struct {
	// ID is the engine's full id.
	ID string
	// LinkSocket is where the server listens for the guest. It is empty
	// where a socket cannot cross a mount, and Relay carries the link.
	LinkSocket string
	// HostUID and HostGID own what the sandbox writes, as the host sees it.
	HostUID, HostGID int
}

// State is what became of a container.
type State struct {
	Running   bool
	Paused    bool
	ExitCode  int
	OOMKilled bool
	// Image is the id of what it was made from.
	Image string
}
