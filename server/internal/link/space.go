package link

import "github.com/carrel-dev/carrel/server/protocol"

// A helper has CapSpace and nothing else. A sandbox has CapHeld.
//
//	Measure    ← Measured as a result
//	Purge      ← Done
//	CountHeld  ← Held as a result
const (
	CapSpace = "space"
	CapHeld  = "held"
)

var spaceRequests = []protocol.Message{Measure{}, Purge{}, CountHeld{}}

// Measure asks for the size of the project and its home, and of what is in one
// folder of them. Its path, like that of Purge, is absolute. It may be empty.
type Measure AtPath

// Measured is in bytes on the disk.
type Measured struct {
	Total   int64                `json:"total" validate:"min=0"`
	Entries []protocol.DiskEntry `json:"entries" validate:"max=200,dive"`
	More    int                  `json:"more" validate:"min=0"`
	// Hidden says that Total leaves out something that a sandbox could have written.
	Hidden bool `json:"hidden"`
}

// Purge deletes a file or a folder, whatever its modes and its depth.
type Purge AtPath

// CountHeld asks how much is in deleted files that programs still have open.
type CountHeld struct{}

// Held is in bytes on the disk.
type Held struct {
	Size int64 `json:"size" validate:"min=0,max=1125899906842624"`
}

func (Measure) Type() string   { return "space:measure" }
func (Purge) Type() string     { return "space:purge" }
func (CountHeld) Type() string { return "space:held" }
