// Package role names the kinds of container that Carrel runs. The server and the socket proxy share it.
package role

import "strings"

// Role is what a container is for.
type Role string

const (
	// Sandbox is the container of a running session.
	Sandbox Role = "sandbox"
	// Helper measures, copies, restores and deletes a project's files, and runs no user code.
	Helper Role = "helper"
	// Worker runs the gateway's tools, with none of the project's files.
	Worker Role = "worker"
	// ReadingWorker is a Worker that can read the project's files.
	ReadingWorker Role = "worker-read"
	// WritingWorker is a Worker that can change the project's files.
	WritingWorker Role = "worker-write"
	// Sidecar opens a process of one sandbox to its debuggers. It has none of the project's
	// files, and exists only if the operator enables it.
	Sidecar Role = "sidecar"
)

// Each family has its own limit on containers, so that a full set of sandboxes can still be measured.
const (
	MaxHelpers  = 16
	MaxWorkers  = 16
	MaxSidecars = 8
)

// Family names the roles that share a limit: sandbox, helper, worker or sidecar.
func (r Role) Family() Role {
	family, _, _ := strings.Cut(string(r), "-")
	return Role(family)
}
