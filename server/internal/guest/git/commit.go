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

// CommitAll stages every change and commits. Unless a commit is made, it puts the
// index back, so that a later try cannot take the version that was refused.
func (r *Repo) CommitAll(ctx context.Context, message string) (protocol.CommitResult, error) {
	return r.runCommit(ctx, message, (*job).commitAll)
}

// StopCommits ends git and its hooks for each commit that has been asked for.
func (r *Repo) StopCommits() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stop := range r.commits {
		stop(errStopped)
	}
}

// stoppable returns a context that StopCommits ends, until release is called.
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
	err = r.inTurn(ctx, r.writers, protocol.CommitTimeout, func(j *job) error {
		if _, err := j.locate(); err != nil {
			return err
		}
		// Git would otherwise make an author up from the container's name.
		err := j.do(nil, "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
		if _, result.NeedsIdentity = errors.AsType[*failure](err); result.NeedsIdentity {
			return nil
		} else if err == nil {
			result, err = commit(j, message)
		}
		return err
	})
	if errors.Is(err, errStopped) {
		result.Stopped, err = true, nil
	}
	return result, err
}

// detached returns a job for what must follow a commit, even one that was stopped.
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
	if result.Output = output.String(); output.cut {
		result.Output = "[earlier output is left out]\n" + result.Output
	}
	after, cancel := j.detached()
	defer cancel()
	if ended == nil && status == 0 {
		result.Commit, err = after.head()
		return result, err
	}
	// Git may have been ended, or have failed, after it moved the branch.
	if result.Commit, err = after.findCommit(before, message); result.Commit == "" {
		return result, cmp.Or(err, ended)
	}
	result.Stopped = ended != nil
	return result, nil
}

// findCommit returns the commit with a message that HEAD has gained since before,
// or "". It goes by the first line, since a hook may add to the message.
func (j *job) findCommit(before, message string) (string, error) {
	head, err := j.head()
	if err != nil || head == before || head == "" {
		return "", err
	}
	subject, _, _ := strings.Cut(strings.TrimSpace(message), "\n")
	args := []string{"rev-list", "--max-count=1", "--fixed-strings", fmt.Sprintf("--grep=%.*s", maxSubject, strings.TrimSpace(subject)), head}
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
	if err = j.do(nil, "add", "--all"); err == nil {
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
