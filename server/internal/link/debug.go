package link

import "github.com/carrel-dev/carrel/server/protocol"

// CapDebug says that a command's stream takes Detach and the signal CONT, and that the
// sandbox's carrel has the subcommand DebugCommand.
const CapDebug = "debug"

// CapUnseal is a sidecar's capability.
//
//	Unseal  ← Done, once any process of the sandbox can trace it
//	        → Done, or the stream's end
//	        ← Done, once the process is sealed again
const CapUnseal = "unseal"

// DebugCommand starts a command line of the sandbox's carrel, which goes on with one of:
//
//	ps [PID]       prints a ProcessList, of all processes or of one
//	watch          prints a ProcessList at once, and after each change
//	hold ARGV…     starts a program, stopped before its first instruction, and prints its pid
//	adapt ARGV…    starts an adapter that listens at AdapterSocket or AdapterPort, and joins
//	               standard input and output to it
var DebugCommand = []string{"/usr/local/bin/carrel", "debugger"}

// These stand, in an adapter's arguments, for where it is to listen.
const (
	AdapterSocket = "${socket}"
	AdapterPort   = "${port}"
)

// Detach lets a command outlive its stream, whose end then closes its input. It is answered by Detached.
type Detach struct {
	// GraceMS is how long the command then has to end. If it is negative, the command runs on.
	GraceMS int64 `json:"graceMs"`
}

// Detached answers Detach.
type Detached struct {
	PID int `json:"pid" validate:"min=1"`
}

// Unseal asks a sidecar to open a process to the sandbox's debuggers.
type Unseal struct {
	PID int `json:"pid"`
}

// MaxProcesses bounds the processes of a ProcessList.
const MaxProcesses = 4096

// ProcessList lists the user's processes.
type ProcessList struct {
	Processes []Process `json:"processes" validate:"max=4096,dive"`
}

// Process is what a debugger needs to know of a process.
type Process struct {
	protocol.DebugProcess
	// Stripped says that it is a Go program with no debug information.
	Stripped bool `json:"stripped,omitempty"`
	// Forked says that it has run no program of its own yet, and Settled that it is 2 seconds old.
	Forked  bool `json:"forked,omitempty"`
	Settled bool `json:"settled,omitempty"`
	Traced  bool `json:"traced,omitempty"`
	// CatchesUSR1 says that it catches SIGUSR1.
	CatchesUSR1 bool `json:"listens,omitempty"`
	// TracingBlocked says that the kernel lets no sibling trace it. It and Ports are set only when one process is asked for.
	TracingBlocked bool  `json:"barred,omitempty"`
	Ports          []int `json:"ports,omitempty" validate:"max=256,dive,min=1,max=65535"`
}

func (Detach) Type() string   { return "exec:keep" }
func (Detached) Type() string { return "exec:kept" }
func (Unseal) Type() string   { return "unseal" }

func (Unseal) route() (string, *Streamed) { return CapUnseal, nil }
