package link

import "github.com/carrel-dev/carrel/server/protocol"

// Sandboxes and helpers have CapTree, and only helpers CapRestore. The data is in the
// forms of package tree, and ends with Done each way.
//
//	ScanTree    → the digests that the server knows
//	            ← a Folder for each that has another, inner ones first
//	ReadTree    → paths
//	            ← a content for each
//	ChangeTree  → steps
//	            ← TreeChanged as a result
const (
	CapTree    = "tree"
	CapRestore = "restore"
)

var treeRequests = []protocol.Message{ScanTree{}, ReadTree{}, ChangeTree{}}

// ScanTree asks what has changed in the project.
type ScanTree struct {
	// Exclude is in the form of .gitignore.
	Exclude []string `json:"exclude"`
	MaxFile int64    `json:"maxFile"`
	// SettleMS is the age under which a file could change again within one tick of its clock.
	SettleMS int64 `json:"settleMs"`
}

// ReadTree asks for the content of files.
type ReadTree struct {
	MaxFile int64 `json:"maxFile"`
}

// ChangeTree writes and removes files.
type ChangeTree struct{}

// TreeChanged lists the first of what did not go as planned.
type TreeChanged struct {
	Failures []string `json:"failures" validate:"max=200,dive,max=8192"`
	Failed   int      `json:"failed" validate:"min=0"`
	SetAside []string `json:"setAside" validate:"max=200,dive,max=8192"`
}

func (ScanTree) Type() string   { return "tree:scan" }
func (ReadTree) Type() string   { return "tree:read" }
func (ChangeTree) Type() string { return "tree:change" }
