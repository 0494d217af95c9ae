//go:build linux

package git

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/protocol"
)

// staleAfter is the age at which the status reports a lock on the index.
const staleAfter = 10 * time.Second

// operations lists the file that git keeps in its folder during each operation. The first match wins.
var operations = []struct{ file, name string }{
	{"rebase-merge", "rebase"}, {"rebase-apply/applying", "am"}, {"rebase-apply", "rebase"}, {"MERGE_HEAD", "merge"},
	{"CHERRY_PICK_HEAD", "cherry-pick"}, {"REVERT_HEAD", "revert"}, {"BISECT_LOG", "bisect"},
}

// Status returns the repository's status. It changes nothing and takes no lock. If git cannot
// work in the project, the result's State says why, and there is no error.
func (r *Repo) Status(ctx context.Context) (status protocol.GitStatus, err error) {
	err = r.runJob(ctx, r.readers, protocol.GitTimeout, func(j *job) error {
		before := process.OwnCPUTime()
		status, err = j.status()
		if failed, ok := errors.AsType[*failure](err); ok {
			status, err = j.diagnose(failed), nil
		} else if errors.Is(err, errNoGit) {
			status, err = protocol.GitStatus{State: protocol.GitMissing}, nil
		}
		status.CostMS = (j.cpu + process.OwnCPUTime() - before).Milliseconds()
		return err
	})
	return status, err
}

func (j *job) diagnose(failed *failure) protocol.GitStatus {
	if _, err := j.root.Lstat(".git"); errors.Is(err, fs.ErrNotExist) && strings.Contains(failed.message, "not a git repository") {
		return protocol.GitStatus{State: protocol.GitAbsent}
	}
	if strings.Contains(failed.message, "safe.directory") {
		return protocol.GitStatus{State: protocol.GitUntrusted}
	}
	return protocol.GitStatus{State: protocol.GitBroken, Problem: protocol.Error{Message: failed.Error()}.Fit().Message}
}

func (j *job) status() (protocol.GitStatus, error) {
	status := protocol.GitStatus{State: protocol.GitReady}
	gitDir, err := j.locate()
	if err != nil {
		return status, err
	}
	lists := [...]*protocol.GitList{conflicted: &status.Conflicts, staged: &status.Staged, unstaged: &status.Unstaged}
	var sizes [len(lists)]int
	err = j.changes(&status, func(c change) {
		list := lists[c.area]
		list.Total++
		sizes[c.area] += len(c.Path) + len(c.From)
		if list.Total <= protocol.MaxChanges && sizes[c.area] <= protocol.MaxChangeBytes {
			c.Stamp = j.stamp(c)
			c.Path, c.From = protocol.EncodePath(c.Path), protocol.EncodePath(c.From)
			list.Changes = append(list.Changes, c.GitChange)
		}
	})
	if err == nil {
		err = readGitDir(gitDir, &status)
	}
	return status, err
}

// locate returns git's folder. It fails unless the top of the work tree is the project's folder.
func (j *job) locate() (string, error) {
	out, err := j.line("rev-parse", "--is-inside-work-tree", "--show-cdup", "--absolute-git-dir")
	gitDir, atTop := strings.CutPrefix(out, "true\n\n")
	if err == nil && !atTop {
		err = &failure{
			message: "the repository is bare, or its work tree is not the project: see core.bare and core.worktree in .git/config",
		}
	}
	return gitDir, err
}

// changes calls each for every change, however many there are.
func (j *job) changes(status *protocol.GitStatus, each func(change)) error {
	parser := porcelain{status: status, each: each}
	if err := j.stream(nil, parser.write, "status", "--porcelain=v2", "--branch", "--untracked-files=all", "-z"); err != nil {
		return err
	}
	return parser.end()
}

// stamp returns a hash that identifies the state of a change. It covers the file's ctime, which no program can set back.
func (j *job) stamp(c change) string {
	text := string(c.Kind) + c.sides
	if c.area != staged {
		if info, err := j.root.Lstat(c.Path); err == nil {
			text += fingerprint(info)
		}
	}
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func fingerprint(info fs.FileInfo) string {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(stat.Ino, stat.Mode, stat.Size, stat.Mtim, stat.Ctim)
}

// readGitDir adds to status what "git status" does not report: a stale lock, the operation in progress and its message.
func readGitDir(gitDir string, status *protocol.GitStatus) error {
	dir, err := os.OpenRoot(gitDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if lock, err := dir.Lstat("index.lock"); err == nil {
		status.Locked = time.Since(lock.ModTime()).Abs() > staleAfter
	}
	for _, operation := range operations {
		if _, err := dir.Lstat(operation.file); err == nil {
			status.Operation = operation.name
			break
		}
	}
	prepared, _, _ := readRegular(dir, "MERGE_MSG", protocol.MaxCommitMessage)
	var message strings.Builder
	for line := range strings.Lines(string(prepared)) {
		if !strings.HasPrefix(line, "#") {
			message.WriteString(line)
		}
	}
	status.Message = strings.TrimSpace(message.String())
	return nil
}
