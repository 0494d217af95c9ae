//go:build linux

package git

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestStatusListsEachKindOfChange(t *testing.T) {
	p := newProject(t, repository+`for f in both gone link old moved unlisted; do seq 20 | sed s/^/$f/ >$f; done
		echo '*.log' >.gitignore; save
		echo 1 >>both; git add both; echo 2 >>both; rm gone link; ln -s both link; git mv old new; git rm -q --cached unlisted
		mv moved intended; git add -N intended; mkdir -p a/b; touch a/b/c x.log; git init -q inner`)
	status := p.lists("| modified both, renamed new<old, deleted unlisted | " +
		"modified both, deleted gone, deleted moved, added intended, retyped link, untracked a/b/c, untracked inner, untracked unlisted")
	p.equal(fmt.Sprint(status.Branch, status.Files, status.Unstaged.Changes[6].Repository), "main9 true")
	p.equal(status.Head, p.sh("git rev-parse HEAD"))
}

func TestStatusFollowsTheBranch(t *testing.T) {
	p := newProject(t, "")
	p.equal(p.status().State, protocol.GitAbsent)
	p.sh("git config --global init.defaultBranch trunk")
	p.check(p.Init(t.Context()))
	branch := func() string {
		s := p.status()
		return fmt.Sprintf("%s %q %d %q +%d -%d", s.State, s.Branch, len(s.Head), s.Upstream, s.Ahead, s.Behind)
	}
	p.equal(branch(), `ready "trunk" 0 "" +0 -0`)
	p.sh(repository + `touch a; save; git branch topic; touch b; save
		git checkout -q topic; git branch -qu trunk; touch c; save; touch d; save`)
	p.equal(branch(), `ready "topic" 40 "trunk" +2 -1`)
	p.sh("git checkout -q --detach")
	p.equal(branch(), `ready "" 40 "" +0 -0`)
}

func TestAMergeIsResolvedAndCommitted(t *testing.T) {
	p := newProject(t, repository+`echo base | tee a >b; save; git checkout -qb topic; echo theirs | tee a b >c; save
		git checkout -q main; echo ours >a; rm b; save; git merge topic || :`)
	status := p.lists("conflictUU a, conflictDU b | added c |")
	p.equal(status.Operation+": "+status.Message, "merge: Merge branch 'topic'")
	diff, err := p.Diff(t.Context(), "a", "", false)
	p.check(err)
	p.equal(diff.Before.Text == "ours\n" && strings.HasPrefix(diff.After.Text, "<<<<<<<"), true)
	conflict := []protocol.GitSeen{{Path: "a", Stamp: status.Conflicts.Changes[0].Stamp}}
	p.refused(p.Discard(t.Context(), conflict), protocol.CodeChanged, `"a"`)

	p.check(p.Stage(t.Context(), paths("a", "b")))
	p.check(p.Unstage(t.Context(), all))
	p.equal(p.status().Operation, "merge")
	p.check(p.Stage(t.Context(), all))
	_, err = p.Commit(t.Context(), status.Message)
	p.check(err)
	p.equal(p.status().Operation+p.sh("git log --merges --format=%s"), "Merge branch 'topic'")
}

func TestStatusSaysWhyGitCannotWork(t *testing.T) {
	for name, c := range map[string]struct {
		script, env, problem string
		state                protocol.GitState
	}{
		"no git":           {env: "PATH=/nowhere", state: protocol.GitMissing},
		"another owner":    {script: repository, env: "GIT_TEST_ASSUME_DIFFERENT_OWNER=1", state: protocol.GitUntrusted},
		"a linked tree":    {script: "echo 'gitdir: /on/the/host' >.git", state: protocol.GitBroken, problem: "/on/the/host"},
		"a damaged index":  {script: repository + "echo junk >.git/index", state: protocol.GitBroken, problem: "index"},
		"a tree elsewhere": {script: repository + "git config core.worktree ../..", state: protocol.GitBroken, problem: "core.worktree"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, c.script, strings.Fields(c.env)...)
			if status := p.status(); status.State != c.state || !strings.Contains(status.Problem, c.problem) {
				t.Errorf("got %+v", status)
			}
		})
	}
}

func TestStatusNeitherWritesNorLocksTheIndex(t *testing.T) {
	p := newProject(t, repository+`echo a >a; save; touch -t 200001010000 a; git config core.fsmonitor 'touch ran'`)
	const index = "ls -i .git/index; cksum .git/index"
	before := p.sh(index)
	p.lists("|  |")
	p.equal(p.sh(index), before)
	p.equal(p.sh("ls"), "a")

	p.sh("touch .git/index.lock b")
	p.equal(p.status().Locked, false)
	p.sh("touch -t 200001010000 .git/index.lock")
	p.equal(p.lists("|  | untracked b").Locked, true)
	p.refused(p.Stage(t.Context(), all), protocol.CodeConflict, "index.lock")
}

func TestALongListIsCutAndCounted(t *testing.T) {
	p := newProject(t, repository+"touch 0")
	const total = protocol.MaxChanges + 50
	for i := 1; i < total; i++ {
		p.check(os.Link(filepath.Join(p.dir, "0"), filepath.Join(p.dir, fmt.Sprint(i))))
	}
	status := p.status()
	p.equal([3]int{len(status.Unstaged.Changes), status.Unstaged.Total, status.Files}, [3]int{protocol.MaxChanges, total, total})
	p.check(p.Stage(t.Context(), all))
	p.equal(p.status().Staged.Total, total)
}

func TestDiffTellsWhatEachSideIs(t *testing.T) {
	p := newProject(t, repository+`printf 'a\n' | tee crlf mode gone old fifo latin large >binary
		ln -s crlf link; mkdir d e; echo d >d/f; echo e >e/f
		git init -q sub; (cd sub; `+repository+`touch x; save); save 2>/dev/null
		printf '\357\273\277a\r\n' >crlf; chmod +x mode; rm gone fifo d/f; mkfifo fifo; git mv old new
		printf 'a\0' >binary; printf '\351' >latin
		ln -sf /etc/passwd link; rmdir d; ln -s e d; head -c 2097153 /dev/zero >large; git add large; (cd sub; touch y; save)`)
	type side = protocol.GitSide
	text := func(s string) side { return side{Kind: protocol.SideText, Text: s, Size: int64(len(s))} }
	commit := func(name string) side {
		return side{Kind: protocol.SideRepository, Text: p.sh("git -C sub rev-parse " + name)}
	}
	a, large := text("a\n"), side{Kind: protocol.SideLarge, Size: protocol.MaxDiffSide + 1}
	for _, c := range []struct {
		path, from    string
		staged        bool
		before, after side
	}{
		{path: "crlf", before: a, after: text("\uFEFFa\r\n")},
		{path: "mode", before: a, after: side{Kind: protocol.SideText, Text: "a\n", Size: 2, Executable: true}},
		{path: "gone", before: a, after: absent},
		{path: "new", from: "old", staged: true, before: a, after: a},
		{path: "fifo", before: a, after: side{Kind: protocol.SideOther}},
		{path: "binary", before: a, after: side{Kind: protocol.SideBinary, Size: 2}},
		{path: "latin", before: a, after: side{Kind: protocol.SideBinary, Size: 1}},
		{path: "link", before: protocol.SymlinkSide("crlf"), after: protocol.SymlinkSide("/etc/passwd")},
		{path: "d/f", before: text("d\n"), after: absent},
		{path: "d", before: absent, after: protocol.SymlinkSide("e")},
		{path: "large", staged: true, before: a, after: large},
		{path: "large", before: large, after: large},
		{path: "sub", before: commit("HEAD~"), after: commit("HEAD")},
	} {
		diff, err := p.Diff(t.Context(), c.path, c.from, c.staged)
		if want := (protocol.GitDiff{Before: c.before, After: c.after}); err != nil || diff != want {
			t.Errorf("%s: got %+v, %v\nwant %+v", c.path, diff, err, want)
		}
	}
}
