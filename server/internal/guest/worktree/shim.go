//go:build linux

// Package worktree keeps the sandbox's git from harming worktrees that lie outside it.
//
// Such a worktree has an entry in the project's .git/worktrees, but its folder is not in the
// sandbox, so git assumes it was deleted and prunes the entry. Git's own remedy, a lock, would
// also stop "git worktree remove" on the host. So a shim stands in front of git, and sends
// "git worktree" and "git clean" through the guest.
package worktree

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
)

// command is the guest's first argument when the shim runs it.
const command = "git-shim"

// neverExpire keeps "git gc" from pruning when git is run by its full path, which bypasses the shim.
const neverExpire = "'gc.worktreePruneExpire=never'"

// script is the shim. Most calls go straight to git, which saves the milliseconds that the guest takes to start.
//
// Git runs itself for gc, aliases and hooks, and looks for itself first in GIT_EXEC_PATH. So the shim
// points that variable at a folder of symlinks to git's helpers, in which "git" is the shim again.
const script = `#!/bin/sh
# Carrel runs "git worktree" and "git clean" itself, to spare the worktrees that lie outside this sandbox.
guest=%[1]s git=%[2]s dir=%[3]s
if [ -z "${GIT_EXEC_PATH-}" ] && { [ -d "$dir/core" ] || "$guest" %[4]s link "$git" "$dir"; }; then
	export GIT_EXEC_PATH="$dir/core"
	[ "${GIT_CONFIG_PARAMETERS-}" != "%[5]s" ] || unset GIT_CONFIG_PARAMETERS
fi
for word; do
	case $word in worktree | clean) exec "$guest" %[4]s run "$git" "$@" ;; esac
done
exec "$git" "$@"
`

// Install writes the shim into dir, and returns env with the shim on its PATH, just ahead of the
// image's git. A git under one of the writable folders is not the image's. If the image has no git, env is unchanged.
func Install(dir, guest string, env []string, writable ...string) ([]string, error) {
	search, _ := process.Getenv(env, "PATH")
	folders := filepath.SplitList(search)
	at := slices.IndexFunc(folders, func(folder string) bool {
		if !filepath.IsAbs(folder) || slices.ContainsFunc(writable, func(w string) bool { return strings.HasPrefix(folder+"/", w+"/") }) {
			return false
		}
		_, err := process.LookPath("git", "/", []string{"PATH=" + folder})
		return err == nil
	})
	if at < 0 {
		return env, nil
	}
	bin := filepath.Join(dir, "bin")
	text := fmt.Sprintf(script, quote(guest), quote(filepath.Join(folders[at], "git")), quote(dir), command, neverExpire)
	if err := os.MkdirAll(bin, 0o700); err != nil {
		return env, err
	}
	if err := os.WriteFile(filepath.Join(bin, "git"), []byte(text), 0o700); err != nil { //nolint:gosec // It is a program.
		return env, err
	}
	settings, _ := process.Getenv(env, "GIT_CONFIG_PARAMETERS")
	return process.DedupEnv(append(slices.Clone(env),
		"PATH="+strings.Join(slices.Insert(folders, at, bin), ":"),
		"GIT_CONFIG_PARAMETERS="+strings.TrimSpace(settings+" "+neverExpire),
	)), nil
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// linkHelpers creates the folder for GIT_EXEC_PATH atomically, since several shims may try at once.
func linkHelpers(git, dir string) error {
	out, err := exec.Command(git, "--exec-path").Output() //nolint:noctx // It ends with its caller.
	if err != nil {
		return fmt.Errorf("asking git where its helpers are: %w", err)
	}
	helpers := strings.TrimSuffix(string(out), "\n")
	names, err := os.ReadDir(helpers)
	if err != nil {
		return err
	}
	next, err := os.MkdirTemp(dir, "next")
	if err != nil {
		return err
	}
	defer os.RemoveAll(next)
	err = os.Symlink(filepath.Join(dir, "bin", "git"), filepath.Join(next, "git"))
	for _, entry := range names {
		if name := entry.Name(); err == nil && name != "git" && name != "git-worktree" {
			err = os.Symlink(filepath.Join(helpers, name), filepath.Join(next, name))
		}
	}
	if err == nil {
		err = os.Rename(next, filepath.Join(dir, "core"))
	}
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	return err
}

// Wanted reports whether the guest was run by the shim.
func Wanted(argv []string) bool { return len(argv) > 4 && argv[1] == command }

// Main does what the shim asks, and returns the exit status.
func Main(argv []string) int {
	var err error
	if git := argv[3]; argv[2] == "link" {
		err = linkHelpers(git, argv[4])
	} else {
		err = run(git, argv[4:])
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitStatus(exit)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "carrel:", err)
		return fatalStatus
	}
	return 0
}
