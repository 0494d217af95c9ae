//go:build linux

package git

import (
	"context"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// installHook returns the lines of a script that install a hook which runs ~/hook.
func installHook(name string) string {
	return "\nmkfifo ~/started; mkdir -p .git/hooks; cd .git/hooks; printf '#!/bin/sh\\n. ~/hook' >" + name + "; chmod +x " + name
}

// stopCommit begins a commit of everything, and calls stop once its hook has run a script.
func (p project) stopCommit(ctx context.Context, script string, stop func()) (result protocol.CommitResult, err error) {
	p.sh("echo '" + script + "; echo >~/started; sleep 60' >~/hook")
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		result, err = p.CommitAll(ctx, "\n  --mine [x]*\r\n\nbody")
	}()
	p.sh("cat ~/started")
	stop()
	<-ended
	return result, err
}

func TestARefusedCommitOfEverythingLeavesTheIndexAsItWas(t *testing.T) {
	for name, c := range map[string]struct{ script, lists string }{
		"first commit": {"echo bad >a", "|  | untracked a"},
		"later commit": {
			"touch a gone; save; rm gone; echo 1 >part; git add part; echo 2 >part; echo bad | tee a >new",
			"| added part | modified a, deleted gone, modified part, untracked new",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, repository+c.script+"; echo '! grep bad a' >~/hook"+installHook("pre-commit"))
			result, err := p.CommitAll(t.Context(), "try")
			p.check(err)
			p.equal(result, protocol.CommitResult{Output: "bad\n"})
			p.lists(c.lists)
			p.sh("echo good >a")
			result, err = p.CommitAll(t.Context(), "try")
			p.check(err)
			p.equal(p.lists("|  |").Head, result.Commit)
			p.equal(p.sh("git show HEAD:a"), "good")
		})
	}
}

func TestACommitOfEverythingResolvesNoConflict(t *testing.T) {
	p := newProject(t, repository+`echo 0 >a; save; git switch -qc side; echo 1 >a; save; git switch -q main; echo 2 >a; save
		git merge side || :`)
	_, err := p.CommitAll(t.Context(), "merge")
	p.refused(err, protocol.CodeConflict, "unmerged")
	p.lists("conflictUU a |  |")
}

func TestAStoppedCommitSaysWhetherItWasMade(t *testing.T) {
	for _, c := range []struct {
		name, hook, script, lists string
		made                      bool
	}{
		{"before", "pre-commit", ":", "|  | untracked a", false},
		{"after", "post-commit", ":", "|  |", true},
		{"beside another", "pre-commit", "git commit -qnm other", "|  |", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newProject(t, repository+"git commit -q --allow-empty -m '--mine [x]*'; touch a"+installHook(c.hook))
			result, err := p.stopCommit(t.Context(), "echo running; "+c.script, p.StopCommits)
			p.check(err)
			want := protocol.CommitResult{Stopped: true, Output: result.Output}
			if head := p.lists(c.lists).Head; c.made {
				want.Commit = head
			}
			p.equal(result, want)
			p.equal(strings.HasPrefix(result.Output, "running\n"), true)
		})
	}
}

func TestCancellingACommitOfEverythingUnstagesIt(t *testing.T) {
	p := newProject(t, repository+"touch a"+installHook("pre-commit"))
	ctx, cancel := context.WithCancel(t.Context())
	_, err := p.stopCommit(ctx, ":", cancel)
	p.equal(err, context.Canceled)
	p.lists("|  | untracked a")
}
