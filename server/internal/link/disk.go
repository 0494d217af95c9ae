package link

import "github.com/carrel-dev/carrel/server/protocol"

// Only helpers have CapDiskUsage. Sandboxes have CapOpenDeleted and CapCPU.
//
//	Measure             ← Measured as a result
//	DeletePath          ← Done
//	MeasureOpenDeleted  ← OpenDeleted as a result
//	ReadCPUTime         ← CPUTime as a result
//	SuspendPrograms     ← Done
const (
	CapDiskUsage   = "space"
	CapOpenDeleted = "held"
	CapCPU         = "cpu"
)

// Measure asks for the size of the project and its home, and of what is in one
// folder of them. Its path, like that of DeletePath, is absolute. It may be empty.
type Measure AtPath

// Measured is in bytes on the disk.
type Measured struct {
	Total   int64                `json:"total" validate:"min=0"`
	Entries []protocol.DiskEntry `json:"entries" validate:"max=200,dive"`
	More    int                  `json:"more" validate:"min=0"`
	// Hidden says that Total leaves out something that a sandbox could have written.
	Hidden bool `json:"hidden"`
}

// DeletePath deletes a file or a folder, whatever its modes and its depth.
type DeletePath AtPath

// MeasureOpenDeleted asks how much is in deleted files that programs still have open.
type MeasureOpenDeleted struct{}

// OpenDeleted is in bytes on the disk.
type OpenDeleted struct {
	Size int64 `json:"size" validate:"min=0,max=1125899906842624"`
}

// ReadCPUTime asks how much processor time the sandbox has used. The engine knows too, but
// can take a second to say.
type ReadCPUTime struct{}

// CPUTime is in nanoseconds.
type CPUTime struct {
	Total int64 `json:"total" validate:"min=0,max=72057594037927936"`
}

// SuspendPrograms stops the sandbox's programs for a few seconds, by signals.
type SuspendPrograms struct{}

func (SuspendPrograms) Type() string    { return "space:halt" }
func (ReadCPUTime) Type() string        { return "space:cpu" }
func (Measure) Type() string            { return "space:measure" }
func (DeletePath) Type() string         { return "space:purge" }
func (MeasureOpenDeleted) Type() string { return "space:held" }

func (Measure) route() (string, *Measured)               { return CapDiskUsage, nil }
func (DeletePath) route() (string, *NoResult)            { return CapDiskUsage, nil }
func (MeasureOpenDeleted) route() (string, *OpenDeleted) { return CapOpenDeleted, nil }
func (ReadCPUTime) route() (string, *CPUTime)            { return CapCPU, nil }
func (SuspendPrograms) route() (string, *NoResult)       { return CapCPU, nil }
