//go:build linux

package worktree

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if Wanted(os.Args) {
		os.Exit(Main(os.Args))
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a project with a worktree, host/feat, whose folder is hidden while a script runs as the sandbox.
type fixture struct {
	t             *testing.T
	root          string
	host, sandbox []string
}

func newFixture(t *testing.T) *fixture {
	root, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	self, err := os.Executable()
	check(t, err)
	w := &fixture{t: t, root: root, host: []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + root, "ROOT=" + root, "GIT_CONFIG_NOSYSTEM=1", "GORACE=atexit_sleep_ms=0",
	}}
	w.sandbox, err = Install(filepath.Join(root, "it's here"), self, w.host)
	check(t, err)
	check(t, os.Mkdir(filepath.Join(root, "app"), 0o700))
	w.onHost(`git config --global user.name a; git config --global user.email a@example.test
		git init -q; git commit -q --allow-empty -m first; git worktree add -q ../host/feat
		cd ../host/feat; echo staged >file; git add file; touch -t 200001010000 ../../app/.git/worktrees/feat/index`)
	return w
}

func (w *fixture) sh(env []string, script string) (string, error) {
	cmd := exec.CommandContext(w.t.Context(), "sh", "-ec", script)
	cmd.Env, cmd.Dir = env, filepath.Join(w.root, "app")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (w *fixture) onHost(script string) {
	w.t.Helper()
	if out, err := w.sh(w.host, script); err != nil {
		w.t.Fatalf("%s: %v: %s", script, err, out)
	}
}

// inSandbox also checks that the script leaves the entry of host/feat as it was.
func (w *fixture) inSandbox(script string) (string, error) {
	w.t.Helper()
	host, hidden := filepath.Join(w.root, "host", "feat"), filepath.Join(w.root, "hidden")
	before := w.entry()
	check(w.t, os.Rename(host, hidden))
	out, err := w.sh(w.sandbox, script)
	check(w.t, os.RemoveAll(host))
	check(w.t, os.Rename(hidden, host))
	if after := w.entry(); !maps.Equal(before, after) {
		w.t.Fatalf("%s: it said %q, and changed the entry from %q to %q", script, out, before, after)
	}
	return out, err
}

func (w *fixture) entry() map[string]string {
	files, folder := map[string]string{}, os.DirFS(filepath.Join(w.root, "app/.git/worktrees/feat"))
	_ = fs.WalkDir(folder, ".", func(name string, _ fs.DirEntry, _ error) error {
		if content, err := fs.ReadFile(folder, name); err == nil && name != "logs/HEAD" { // Any gc expires the reflog.
			files[name] = string(content)
		}
		return nil
	})
	return files
}

func TestNoGitCommandHarmsAWorktreeOutside(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	git, err := exec.LookPath("git")
	check(t, err)
	for _, script := range []string{
		"git worktree prune",
		"mkdir sub; cd /; git -c a.b=worktree -C $ROOT -C app/sub --no-pager worktree prune --exp now",
		"git worktree prune -v 2>&1 | grep 'Keeping worktrees/feat'",
		"git -c gc.worktreePruneExpire=now gc -q --prune=now",
		"git commit -q --allow-empty -m next; git repack -q; git -c gc.autoPackLimit=1 -c gc.autoDetach=false gc -q --auto",
		"git maintenance run --quiet",
		git + " gc -q",
		"git -c alias.tidy='worktree prune' tidy; git -c alias.tidy='!git worktree prune' tidy",
		"git worktree repair",
		"git worktree add -q -b other $ROOT/feat; git worktree remove ../feat",
	} {
		if out, err := w.inSandbox(script); err != nil {
			t.Errorf("%s: %v: %s", script, err, out)
		}
	}
	// This worktree is removed again, or "feat" would match two worktrees in the cases that follow.
	const namesake = "git worktree add -qd in/feat; trap 'git worktree remove in/feat' EXIT; "
	for script, words := range map[string]string{
		"git worktree remove feat":                                     "outside this sandbox",
		"git worktree remove -ff -- ../host/../host/feat/":             "outside this sandbox",
		"git -c core.ignoreCase=true worktree remove FEAT":             "outside this sandbox",
		"git worktree lock --reason why host/feat":                     "outside this sandbox",
		"git worktree add -fb new ../host/feat":                        "outside this sandbox",
		"ln -s ../host link; git worktree add -f --detach link/feat":   "outside this sandbox",
		namesake + "git worktree move -f in/feat ../host":              "outside this sandbox",
		"mkdir copy; cp ../hidden/.git copy; git worktree repair copy": "outside this sandbox",
		"mkdir ../host/feat; git worktree repair":                      "outside this sandbox",
		"git worktree prune --no-such-option":                          "usage",
		"git worktree prune --expire nonsense":                         "nonsense",
		"git worktree -- prune":                                        "usage",
		"git branch -D feat":                                           "feat",
		"git branch -f feat HEAD":                                      "feat",
		"git worktree prune; git worktree add ../second feat":          "already",
		"cd /; GIT_CEILING_DIRECTORIES=/ git worktree prune":           "not a git repository",
	} {
		if out, err := w.inSandbox(script); err == nil || !strings.Contains(out, words) {
			t.Errorf("%s: got %q and %v, want a refusal with %q", script, out, err, words)
		}
	}
	w.onHost(`cd ../host/feat; test "$(git show :file)" = staged; git fsck; git commit -qm second; cd -; git worktree remove ../host/feat`)
}

func TestWorktreesOfTheSandboxAreStillPruned(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	for _, script := range []string{
		"git worktree add -q a; rm -r a; git worktree prune -n; test -d .git/worktrees/a; git worktree prune; test ! -e .git/worktrees/a",
		"git worktree add -q ../b; git worktree move b c; rm -r c; git worktree remove c; test ! -e .git/worktrees/b",
		"git worktree add -q d; mv d e; git worktree repair e; rm -r e; git gc -q; test -d .git/worktrees/d",
		"git -c gc.worktreePruneExpire=now gc -q; test ! -e .git/worktrees/d",
		"git worktree add -q --lock f; rm -r f; git worktree prune; git worktree unlock f; git worktree add -qf f f",
		"mkdir .git/worktrees/junk; git worktree prune; test ! -e .git/worktrees/junk",
		"git clone -q . ../clone; git submodule status; test -z \"$(git config gc.worktreePruneExpire)\"; git log -1 --grep worktree",
	} {
		if out, err := w.inSandbox(script); err != nil {
			t.Errorf("%s: %v: %s", script, err, out)
		}
	}
	// Once the host has moved the worktree out of the sandbox, it must not be pruned.
	w.onHost("git worktree move f ../moved; mv ../moved ../unseen")
	if out, err := w.inSandbox("git worktree prune; test -d .git/worktrees/f"); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestTheShimWrapsOnlyTheImagesGit(t *testing.T) {
	home := t.TempDir()
	check(t, os.WriteFile(filepath.Join(home, "git"), nil, 0o700))
	env := []string{"PATH=" + home}
	if got, err := Install(t.TempDir(), "guest", env, home); err != nil || len(got) != 1 || got[0] != env[0] {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCleaningSparesAWorktreeThatTheHostMadeInTheProject(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	// The links hold the host's paths, which lead nowhere in a sandbox.
	w.onHost(`echo trees/ >.gitignore; echo '*.o' >>.gitignore; mkdir src; touch src/a; git add .; git commit -qm more
		git worktree add -q plain; git worktree add -qb one 'trees/[one]'; git worktree add -q loose/two
		for tree in plain trees/?one? loose/two; do touch "$tree/work" "$tree/work.o"; done
		sed -i "s|$ROOT/app|/on/the/host|" plain/.git trees/*/.git loose/two/.git .git/worktrees/*/gitdir`)
	const whole = `; for tree in plain 'trees/[one]' loose/two; do ls "$tree/.git" "$tree/work" "$tree/work.o" "$tree/src/a"; done`
	for _, script := range []string{
		"touch junk loose/junk; git clean -fd; test ! -e junk; test ! -e loose/junk",
		"touch a.o trees/junk; git clean -xdff; test ! -e a.o; test ! -e trees/junk",
		"touch a.o junk; git clean -fdX; test ! -e a.o; test -e junk",
		"git -C src clean -fdx -eX -- :/ ../trees ../plain/work",
		"git -c alias.tidy='clean -fdx' tidy",
		"git stash -qu",
	} {
		if out, err := w.inSandbox(script + whole); err != nil {
			t.Fatalf("%s: %v: %s", script, err, out)
		}
	}
}
