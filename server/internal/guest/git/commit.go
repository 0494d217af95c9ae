//go:build linux

package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// maxSubject is how much of a message's first line identifies its commit.
const maxSubject = 200

var errStopped = errors.New("the commit was stopped")

// Commit commits the index. A refusal by git or a hook is a result, not an error.
func (r *Repo) Commit(ctx context.Context, message string) (protocol.CommitResult, error) {
	return r.runCommit(ctx, message, (*job).commit)
}

// CommitAll stages every change and commits. If no commit is made, it restores the
// index, so that a later attempt cannot commit the version that was refused.
func (r *Repo) CommitAll(ctx context.Context, message string) (protocol.CommitResult, error) {
	return r.runCommit(ctx, message, (*job).commitAll)
}

// StopCommits cancels every commit that is running or queued, and terminates its git and hooks.
func (r *Repo) StopCommits() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stop := range r.commits {
		stop(errStopped)
	}
}

// stoppable returns a context that StopCommits cancels, until release is called.
func (r *Repo) stoppable(ctx context.Context) (_ context.Context, release func()) {
	ctx, stop := context.WithCancelCause(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commits[ctx] = stop
	return ctx, func() {
		stop(nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.commits, ctx)
	}
}

func (r *Repo) runCommit(
	ctx context.Context, message string, commit func(*job, string) (protocol.CommitResult, error),
) (result protocol.CommitResult, err error) {
	ctx, release := r.stoppable(ctx)
	defer release()
	err = r.runJob(ctx, r.writers, protocol.CommitTimeout, func(j *job) error {
		if _, err := j.locate(); err != nil {
			return err
		}
		// Git would otherwise make an author up from the container's name.
		err := j.do(nil, "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
		if _, failed := errors.AsType[*failure](err); failed {
			result.NeedsIdentity = true
			return nil
		}
		if err == nil {
			result, err = commit(j, message)
		}
		return err
	})
	if errors.Is(err, errStopped) {
		result.Stopped, err = true, nil
	}
	return result, err
}

// detached returns a job for the cleanup after a commit, which runs even if the commit was stopped.
func (j *job) detached() (*job, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(j.ctx), protocol.GitTimeout)
	return &job{Options: j.Options, ctx: ctx, root: j.root}, cancel
}

func (j *job) commit(message string) (result protocol.CommitResult, err error) {
	before, err := j.head()
	if err != nil {
		return result, err
	}
	output := tail{limit: protocol.MaxCommitOutput}
	status, ended := j.run([]string{"commit", "--quiet", "--cleanup=whitespace", "--file=-"}, []byte(message), output.add, nil)
	result.Output = output.String()
	if output.cut {
		result.Output = "[earlier output is left out]\n" + result.Output
	}
	after, cancel := j.detached()
	defer cancel()
	if ended == nil && status == 0 {
		result.Commit, err = after.head()
		return result, err
	}
	// Git may have been terminated, or have failed, after it moved the branch.
	result.Commit, err = after.findCommit(before, message)
	if result.Commit == "" {
		return result, cmp.Or(err, ended)
	}
	result.Stopped = ended != nil
	return result, nil
}

// findCommit returns the commit with the given message that HEAD has gained since the commit
// before, or "". It matches only the first line, since a hook may add to the message.
func (j *job) findCommit(before, message string) (string, error) {
	head, err := j.head()
	if err != nil || head == before || head == "" {
		return "", err
	}
	subject, _, _ := strings.Cut(strings.TrimSpace(message), "\n")
	grep := fmt.Sprintf("--grep=%.*s", maxSubject, strings.TrimSpace(subject))
	args := []string{"rev-list", "--max-count=1", "--fixed-strings", grep, head}
	if before != "" {
		args = append(args, "^"+before)
	}
	return j.line(append(args, "--")...)
}

func (j *job) commitAll(message string) (result protocol.CommitResult, err error) {
	// This fails while there are conflicts, which "add" would mark as resolved.
	index, err := j.line("write-tree")
	if err != nil {
		return result, err
	}
	before, err := j.head()
	if err != nil {
		return result, err
	}
	err = j.do(nil, "add", "--all")
	if err == nil {
		result, err = j.commit(message)
	}
	if result.Commit != "" {
		return result, err
	}
	after, cancel := j.detached()
	defer cancel()
	// If another program has moved HEAD, the old index would stage the reverse of that.
	if head, err := after.head(); err == nil && head != before && head != "" {
		index = head
	}
	return result, cmp.Or(after.do(nil, "reset", "--quiet", index, "--", "."), err)
}
