package protocol

import "fmt"

// Restore is the body of POST …/{checkpoint}/restore.
type Restore struct {
	// Paths are files or folders. With none, all is restored.
	Paths []string `json:"paths,omitempty" validate:"max=1000,dive,required,max=4096,nonul"`
	// ChangedBy names a later checkpoint, in place of Paths: what differs there is restored.
	ChangedBy string `json:"changedBy,omitempty" validate:"max=64,excluded_with=Paths"`
	// DryRun says what would be done, and changes nothing.
	DryRun bool `json:"dryRun,omitempty"`
	// StopPrograms ends those in Restored.Programs. Without it they stop the restore.
	StopPrograms bool `json:"stopPrograms,omitempty"`
	// Plan is that of a dry run. If the restore would now do anything else, it fails with CodeChanged.
	Plan string `json:"plan,omitempty" validate:"max=64"`
}

// Revert is the body of POST …/{checkpoint}/revert, which undoes one turn and keeps later edits.
type Revert struct {
	DryRun       bool   `json:"dryRun,omitempty"`
	StopPrograms bool   `json:"stopPrograms,omitempty"`
	Plan         string `json:"plan,omitempty" validate:"max=64"`
	// KeepClashes leaves what is in Restored.Clashes as it is. Without it they stop the revert.
	KeepClashes bool `json:"keepClashes,omitempty"`
}

// Restored says what a restore or a revert did, or in a dry run would do. Each list has at
// most MaxSkipped.
type Restored struct {
	// Undo is the checkpoint that was taken first. A dry run has none.
	Undo    string `json:"undo"`
	Written int64  `json:"written"`
	Removed int64  `json:"removed"`
	// InGit counts those of both that are git's own.
	InGit int64 `json:"inGit"`
	// Deleted has the paths of those that are removed, outside .git.
	Deleted []string `json:"deleted"`
	// Plan stands for the paths, programs, clashes and notes, and not for any content.
	Plan string `json:"plan"`
	// Incomplete says that something in Skipped or Git is not as the checkpoint had it.
	Incomplete bool `json:"incomplete"`
	// Skipped is what was not restored, because one of the two checkpoints lacks it.
	Skipped []Skipped `json:"skipped"`
	// SetAside has the new names of what Undo lacks, and was in the way.
	SetAside []string `json:"setAside"`
	// Programs had files open for writing that were replaced, and were ended.
	Programs []Program `json:"programs"`
	// Git says what became of commits, branches and repositories.
	Git []GitNote `json:"git"`
	// Clashes are paths where the turn's change and a later one cannot be told apart.
	Clashes []string `json:"clashes"`
}

// Program has a file open for writing. With no PID it stands for all of a session that cannot
// be asked. With no Session either it is out of Carrel's reach, as on the host.
type Program struct {
	Session string `json:"session,omitempty"`
	PID     int    `json:"pid,omitempty"`
	Command string `json:"command,omitempty"`
	// Path is the first such file.
	Path string `json:"path"`
}

// Describe names the program and its file.
func (p Program) Describe() string {
	switch {
	case p.PID != 0:
		return fmt.Sprintf("%q (process %d) is writing to %.200q", p.Command, p.PID, p.Path)
	case p.Session != "":
		return fmt.Sprintf("a program of session %s, which is paused or does not answer, is writing to %.200q", p.Session, p.Path)
	}
	return fmt.Sprintf("a program that Carrel cannot end, such as one on the host, is writing to %.200q", p.Path)
}

// GitNoteKind says what a GitNote is about.
type GitNoteKind string

// The kinds of GitNote.
const (
	// GitKept is a branch, tag, stash or HEAD that goes back. Its commits stay under another name.
	GitKept GitNoteKind = "kept"
	// GitCheckedOut is a branch that stays, because a worktree outside the sandbox is on it.
	GitCheckedOut GitNoteKind = "checkedOut"
	// GitNewer is a repository that stays, though the checkpoint has none there.
	GitNewer GitNoteKind = "newer"
	// GitRemoved is a repository that goes with its folder.
	GitRemoved GitNoteKind = "removed"
	// GitLacking is a repository that stays as it is, because to restore it would break it.
	GitLacking GitNoteKind = "lacking"
	// GitBuiltOn is a repository whose commits a revert leaves, because there are later ones.
	GitBuiltOn GitNoteKind = "builtOn"
)

// GitNote is something that a restore does to a repository, or leaves undone.
type GitNote struct {
	Kind GitNoteKind `json:"kind"`
	// Repository is the path of git's own folder.
	Repository string `json:"repository"`
	Ref        string `json:"ref,omitempty"`
	// KeptAs is a ref for GitKept. For GitLacking it is where the checkpoint's part is put, if anywhere.
	KeptAs string `json:"keptAs,omitempty"`
	// Message says all this in a sentence.
	Message string `json:"message"`
}
