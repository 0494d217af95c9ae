package link

import "github.com/carrel-dev/carrel/server/protocol"

// CapFiles is the capability behind the requests in this file. A result is what
// Stream.Reply sends, and protocol.Error may stand in for any answer.
//
//	ListFolder           ← protocol.Listing as a result
//	StatFile             ← protocol.FileInfo as a result
//	MakeFolder, MoveFile,
//	RemoveFile           ← Done
//	FindFiles            ← protocol.Found as a result
//	SearchFiles          ← protocol.Matches as a result
//	ReadFile             ← FileHead, data, Done
//	ArchiveFolder        ← data, Done
//	WriteFile            ← Done, once the guest is ready
//	                     → data, Done. Without Done nothing is replaced.
//	                     ← protocol.FileInfo as a result
//	protocol.WatchFiles  → protocol.RewatchFiles
//	                     ← protocol.FilesChanged
const CapFiles = "files"

// AtPath is a request that needs only a path.
type AtPath struct {
	Path string `json:"path"`
}

// The requests, and what precedes a file's bytes.
type (
	ListFolder    AtPath
	StatFile      AtPath
	MakeFolder    AtPath
	RemoveFile    AtPath
	ReadFile      AtPath
	ArchiveFolder AtPath
	MoveFile      protocol.Move
	SearchFiles   protocol.Search
	FileHead      protocol.FileInfo
)

// FindFiles asks for the paths that best match a query.
type FindFiles struct {
	Query string `json:"query"`
}

// WriteFile starts a save.
type WriteFile struct {
	Path string `json:"path"`
	// Expect is a version, protocol.ExpectAbsent or protocol.ExpectAnything.
	Expect string `json:"expect"`
}

func (ListFolder) Type() string    { return "files:list" }
func (StatFile) Type() string      { return "files:stat" }
func (MakeFolder) Type() string    { return "files:mkdir" }
func (RemoveFile) Type() string    { return "files:remove" }
func (ReadFile) Type() string      { return "files:read" }
func (ArchiveFolder) Type() string { return "files:archive" }
func (MoveFile) Type() string      { return "files:move" }
func (SearchFiles) Type() string   { return "files:search" }
func (FileHead) Type() string      { return "files:head" }
func (FindFiles) Type() string     { return "files:find" }
func (WriteFile) Type() string     { return "files:write" }

func (ListFolder) route() (string, *protocol.Listing)  { return CapFiles, nil }
func (StatFile) route() (string, *protocol.FileInfo)   { return CapFiles, nil }
func (MakeFolder) route() (string, *NoResult)          { return CapFiles, nil }
func (RemoveFile) route() (string, *NoResult)          { return CapFiles, nil }
func (ReadFile) route() (string, *Streamed)            { return CapFiles, nil }
func (ArchiveFolder) route() (string, *Streamed)       { return CapFiles, nil }
func (MoveFile) route() (string, *NoResult)            { return CapFiles, nil }
func (SearchFiles) route() (string, *protocol.Matches) { return CapFiles, nil }
func (FindFiles) route() (string, *protocol.Found)     { return CapFiles, nil }
func (WriteFile) route() (string, *Streamed)           { return CapFiles, nil }
