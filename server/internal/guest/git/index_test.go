//go:build linux

package git

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestOddFileNamesAreTakenLiterally(t *testing.T) {
	for _, name := range []string{"-rf", "*", ":(top)x", "a\nb", "caf\xe9", ` "$(touch y)" \t`, "0:x"} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, repository+"echo 1 >x; save; echo 2 >x; git add x; echo 3 >x")
			ctx, path := t.Context(), protocol.EncodePath(name)
			write := func(text string) { p.check(os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o644)) }
			write("one")
			p.check(p.Stage(ctx, paths(path)))
			write("two")
			diff, err := p.Diff(ctx, path, "", false)
			p.check(err)
			p.equal(diff.Before.Text+diff.After.Text, "onetwo")
			p.check(p.Discard(ctx, p.seen(path)))
			p.check(p.Unstage(ctx, paths(path)))
			p.lists("| modified x | modified x, untracked " + path)
			p.check(p.Discard(ctx, p.seen(path)))
			p.equal(p.sh("ls; cat x; git show :x"), "x\n3\n2")
		})
	}
}

func TestPathsThatAreNoFileAreRefused(t *testing.T) {
	p := newProject(t, repository+"touch a")
	for path, code := range map[string]protocol.Code{
		"../a": protocol.CodeOutside, "b/../a": protocol.CodeOutside, "": protocol.CodeInvalid, ".": protocol.CodeInvalid,
		"/etc/passwd": protocol.CodeInvalid, "/workspace/": protocol.CodeInvalid, ".git/config": protocol.CodeInvalid,
		"a\x00b": protocol.CodeInvalid,
	} {
		_, err := p.Diff(t.Context(), path, "", false)
		for _, err := range []error{
			err, p.Stage(t.Context(), paths("a", path)), p.Unstage(t.Context(), paths(path)),
			p.Discard(t.Context(), []protocol.GitSeen{{Path: path}}),
		} {
			p.refused(err, code, "path")
		}
	}
	p.refused(p.Unstage(t.Context(), paths()), protocol.CodeInvalid, "either")
	p.lists("|  | untracked a")
}

func TestStagingWorksBeforeTheFirstCommitAndAfter(t *testing.T) {
	p := newProject(t, repository+"seq 20 >a; touch b")
	p.check(p.Stage(t.Context(), all))
	p.check(p.Unstage(t.Context(), paths("/workspace/b")))
	diff, err := p.Diff(t.Context(), "a", "", true)
	p.check(err)
	p.equal(diff.Before, absent)
	p.lists("| added a | untracked b")
	p.check(p.Unstage(t.Context(), all))
	p.lists("|  | untracked a, untracked b")
	p.sh("save; mv a c")
	p.check(p.Stage(t.Context(), paths("a", "c")))
	p.lists("| renamed c<a |")
	p.check(p.Unstage(t.Context(), paths("a", "c")))
	p.lists("|  | deleted a, untracked c")
}

func TestDiscardGoesBackToTheIndex(t *testing.T) {
	p := newProject(t, repository+`mkdir d; echo 1 | tee a d/gone link >mode; save
		echo 2 >a; git add a; echo 3 >a; rm -r d link; chmod +x mode
		echo kept >~/outside; ln -s ~/outside link; ln -s ~ home; echo new >intended; git add -N intended`)
	p.check(p.Discard(t.Context(), p.seen()))
	p.lists("| modified a |")
	p.equal(p.sh("cat a d/gone link ~/outside"), "2\n1\n1\nkept")
}

func TestDiscardLosesNothingThatWasNotSeen(t *testing.T) {
	for name, c := range map[string]struct {
		before, since, path string
		code                protocol.Code
	}{
		"an edit with the same size and time": {
			"echo 2 >a; touch -t 200001010000 a", "echo 3 >a; touch -t 200001010000 a", "a", protocol.CodeChanged,
		},
		"an edit of an untracked file": {"echo 2 >new", "echo 3 >>new", "new", protocol.CodeChanged},
		"a file that came back":        {"rm a", "echo 3 >a", "a", protocol.CodeChanged},
		"a folder in a file's place":   {"rm a; mkdir a; echo 2 >a/work", "", "a", protocol.CodeConflict},
		"a file in a folder's place":   {"rm -r d; echo 2 >d", "", "d/f", protocol.CodeConflict},
		"a repository":                 {"git init -q inner; echo 2 >inner/work", "", "inner", protocol.CodeConflict},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, repository+"mkdir d; echo 1 | tee a d/f >other; save; echo 2 >other; "+c.before)
			seen := p.seen(c.path, "other")
			// The kernel's file times tick every few milliseconds.
			p.sh("touch ~/then; until touch ~/now; [ ~/now -nt ~/then ]; do :; done; " + c.since)
			const contents = "grep -r --exclude-dir=.git . . | sort"
			before := p.sh(contents)
			p.refused(p.Discard(t.Context(), seen), c.code, c.path)
			p.equal(p.sh(contents), before)
		})
	}
}

func (p project) hook(script string) {
	p.sh("mkdir -p .git/hooks")
	p.check(os.WriteFile(filepath.Join(p.dir, "hook"), []byte("#!/bin/sh\n"+script), 0o644))
	p.sh("cp hook .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
}

func TestCommitAsksForAnAuthorAndShowsHooks(t *testing.T) {
	p := newProject(t, "git init -q; touch a.js; git add a.js")
	const message = "--amend $(x)\r\n\r\n#12 is fixed"
	commit := func() protocol.CommitResult {
		result, err := p.Commit(t.Context(), message)
		p.check(err)
		return result
	}
	p.equal(commit(), protocol.CommitResult{NeedsIdentity: true})
	p.check(p.Identify(t.Context(), "--Ada", "ada@example.com"))
	p.equal(p.sh("grep -c Ada ~/.gitconfig"), "1")

	p.hook("git ls-files '*.js'; echo no >&2; exit 1")
	p.equal(commit(), protocol.CommitResult{Output: "a.js\nno\n"})
	p.hook("seq 100000")
	result := commit()
	if !strings.HasPrefix(result.Output, "[earlier") || !strings.HasSuffix(result.Output, "100000\n") ||
		len(result.Output) > protocol.MaxCommitOutput+100 {
		t.Errorf("got %d bytes: %.100q", len(result.Output), result.Output)
	}
	p.equal(p.sh("git log --format='%H %an %B'"), result.Commit+" --Ada --amend $(x)\n\n#12 is fixed")
}

func TestCancellingEndsAHookAndLeavesNoLock(t *testing.T) {
	p := newProject(t, repository+"touch a; git add a; mkfifo ~/started")
	p.hook("echo >~/started; sleep 60")
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := p.Commit(ctx, "never")
		ended <- err
	}()
	p.sh("cat ~/started")
	p.lists("| added a | untracked hook")
	cancel()
	p.equal(<-ended, context.Canceled)
	p.check(p.Stage(t.Context(), all))
	p.equal(p.status().Head, "")
}
