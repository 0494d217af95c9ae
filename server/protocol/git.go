package protocol

import (
	"bytes"
	"time"
	"unicode/utf8"
)

// The routes here are under /api/sessions/{id}/git. Their paths are written as
// those of files are, are relative to the project, and are never patterns.

// Limits on git.
const (
	// MaxChanges bounds one GitList, and one GitDiscard.
	MaxChanges = 5000
	// MaxChangeBytes bounds the paths of one GitList together.
	MaxChangeBytes = 512 << 10
	// MaxDiffSide is the size of the largest text in a GitDiff.
	MaxDiffSide = 2 << 20
	// MaxCommitMessage bounds a message, in characters.
	MaxCommitMessage = 100_000
	// MaxCommitOutput is how much is kept of the end of a commit's output.
	MaxCommitOutput = 64 << 10

	// GitTimeout bounds each request but a commit.
	GitTimeout = time.Minute
	// CommitTimeout bounds a commit, with its hooks.
	CommitTimeout = 10 * time.Minute
)

// GitState says whether git can work in a project.
type GitState string

// The states of git.
const (
	GitReady GitState = "ready"
	// GitAbsent is a project that is not a repository.
	GitAbsent GitState = "absent"
	// GitMissing is an image that has no git.
	GitMissing GitState = "missing"
	// GitUntrusted is a repository that git refuses, because another uid owns it.
	GitUntrusted GitState = "untrusted"
	// GitBroken is any other repository that git cannot read.
	GitBroken GitState = "broken"
)

// GitStatus answers GET …/status.
type GitStatus struct {
	State GitState `json:"state" validate:"oneof=ready absent missing untrusted broken"`
	// Problem is what git said, in the state GitBroken.
	Problem string `json:"problem,omitempty" validate:"max=1024,printable"`
	// Branch is empty while HEAD is detached, and Head before the first commit.
	Branch   string `json:"branch,omitempty" validate:"max=16384"`
	Head     string `json:"head,omitempty" validate:"omitempty,max=64,hexadecimal"`
	Upstream string `json:"upstream,omitempty" validate:"max=16384"`
	Ahead    int    `json:"ahead,omitempty" validate:"min=0"`
	Behind   int    `json:"behind,omitempty" validate:"min=0"`
	// Operation is what has begun and is not finished.
	Operation string `json:"operation,omitempty" validate:"omitempty,oneof=merge rebase am cherry-pick revert bisect"`
	// Message is the one that git has prepared for the next commit.
	Message string `json:"message,omitempty" validate:"max=100000"`
	// Locked says that the index has been locked for longer than git takes.
	Locked bool `json:"locked,omitempty"`

	Conflicts GitList `json:"conflicts"`
	Staged    GitList `json:"staged"`
	// Unstaged includes the untracked files.
	Unstaged GitList `json:"unstaged"`
	// Files counts what has changed. A file in two lists counts once.
	Files int `json:"files" validate:"min=0"`
	// CostMS is the processor time that the status took to compute. Clients use it to choose how often to poll.
	CostMS int64 `json:"costMs" validate:"min=0,max=3600000"`
}

// GitList holds the first MaxChanges changes, in git's order. Total counts all changes.
type GitList struct {
	Changes []GitChange `json:"changes,omitempty" validate:"max=5000,dive"`
	Total   int         `json:"total" validate:"min=0"`
}

// ChangeKind is what happened to a path.
type ChangeKind string

// The kinds of change.
const (
	ChangeModified ChangeKind = "modified"
	ChangeAdded    ChangeKind = "added"
	ChangeDeleted  ChangeKind = "deleted"
	ChangeRenamed  ChangeKind = "renamed"
	ChangeCopied   ChangeKind = "copied"
	// ChangeRetyped is a file that became a symlink or a submodule, or the reverse.
	ChangeRetyped   ChangeKind = "retyped"
	ChangeUntracked ChangeKind = "untracked"
	ChangeConflict  ChangeKind = "conflict"
)

// GitChange is one path of a GitList.
type GitChange struct {
	Path string     `json:"path" validate:"required,max=16384"`
	Kind ChangeKind `json:"kind" validate:"oneof=modified added deleted renamed copied retyped untracked conflict"`
	// From is the source of a rename or a copy.
	From string `json:"from,omitempty" validate:"max=16384"`
	// Conflict is git's two letters for what our side and theirs did.
	Conflict string `json:"conflict,omitempty" validate:"omitempty,oneof=DD AU UD UA DU AA UU"`
	// Repository marks a submodule, or an untracked repository.
	Repository bool `json:"repository,omitempty"`
	// Stamp is a fingerprint that changes when either side of the change does.
	Stamp string `json:"stamp" validate:"max=64,hexadecimal"`
}

// GitDiff answers GET …/diff?path=&from=&staged=. With staged=true it compares
// HEAD, at from if that is given, with the index. Otherwise it compares the
// index, or our side of a conflict, with the project.
type GitDiff struct {
	Before GitSide `json:"before"`
	After  GitSide `json:"after"`
}

// SideKind is what is at a path on one side of a diff.
type SideKind string

// The kinds of side.
const (
	SideAbsent SideKind = "absent"
	SideText   SideKind = "text"
	// SideBinary has a NUL, or is not UTF-8.
	SideBinary SideKind = "binary"
	// SideLarge is over MaxDiffSide.
	SideLarge      SideKind = "large"
	SideSymlink    SideKind = "symlink"
	SideRepository SideKind = "repository"
	// SideOther is a folder, FIFO, socket or device.
	SideOther SideKind = "other"
)

// GitSide is one side of a GitDiff.
type GitSide struct {
	Kind SideKind `json:"kind" validate:"oneof=absent text binary large symlink repository other"`
	// Text is a text's exact content, a symlink's target or a repository's commit.
	Text       string `json:"text,omitempty" validate:"max=2097152"`
	Size       int64  `json:"size" validate:"min=0"`
	Executable bool   `json:"executable,omitempty"`
}

// SymlinkSide describes a symlink.
func SymlinkSide(target string) GitSide {
	return GitSide{Kind: SideSymlink, Text: EncodePath(target), Size: int64(len(target))}
}

// FileSide describes a file, whose content is not needed beyond MaxDiffSide.
func FileSide(content []byte, size int64, executable bool) GitSide {
	side := GitSide{Kind: SideBinary, Size: size, Executable: executable}
	if size > MaxDiffSide {
		side.Kind = SideLarge
	} else if utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 {
		side.Kind, side.Text = SideText, string(content)
	}
	return side
}

// GitPaths is the body of POST …/stage and …/unstage. It names files, or all.
type GitPaths struct {
	Paths []string `json:"paths,omitempty" validate:"max=10000,dive,required,max=4096,nonul"`
	All   bool     `json:"all,omitempty"`
}

// GitDiscard is the body of POST …/discard, which takes unstaged changes back to
// the index and deletes untracked files. If any stamp is out of date it does
// nothing, and fails with CodeChanged.
type GitDiscard struct {
	Changes []GitSeen `json:"changes" validate:"min=1,max=5000,dive"`
}

// GitSeen identifies a GitChange as the client last saw it.
type GitSeen struct {
	Path  string `json:"path" validate:"required,max=4096,nonul"`
	Stamp string `json:"stamp" validate:"required,max=64"`
}

// NewCommit is the body of POST …/commit. Hanging up ends git and its hooks.
// So does DELETE …/commit, after which the POST still says how it went.
type NewCommit struct {
	Message string `json:"message" validate:"required,max=100000,nonul"`
	// All stages every change first, and takes that back if no commit is made.
	All bool `json:"all,omitempty"`
}

// CommitResult answers a NewCommit.
type CommitResult struct {
	// Commit is empty if none was made.
	Commit string `json:"commit,omitempty" validate:"omitempty,max=64,hexadecimal"`
	// Stopped says that git was ended early, which may have been after it made Commit.
	Stopped bool `json:"stopped,omitempty"`
	// NeedsIdentity says that no commit was attempted, because git has no GitIdentity.
	NeedsIdentity bool `json:"needsIdentity,omitempty"`
	// Output is what git and the hooks printed, control characters included.
	Output string `json:"output,omitempty" validate:"max=70000"`
}

// GitIdentity is the body of PUT …/identity. It is kept in the sandbox's home.
type GitIdentity struct {
	Name  string `json:"name" validate:"required,max=256,printable"`
	Email string `json:"email" validate:"required,max=256,printable,contains=@"`
}

// HostWarning reports changes to project files that tools on the host run. It stays until DELETE
// /api/sessions/{id}/warning?at= names its At.
type HostWarning struct {
	// Paths holds some of ".git/hooks", ".git/config" and ".envrc".
	Paths []string  `json:"paths"`
	At    time.Time `json:"at"`
}
