//go:build linux

package worktree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// markFile, in an entry, repeats its gitdir file as it was when the worktree was seen in a
// sandbox. The path alone cannot tell: the host has a /tmp too, and may have a /workspace.
const markFile = "carrel-inside"

// entry is one folder of .git/worktrees.
type entry struct {
	dir string
	// gitdir is the content of its file of that name, and path the worktree that this names.
	gitdir, path string
	// present says that the worktree is there, and points back at the entry.
	present bool
	// outside says that it is not, and never was.
	outside bool
}

type entries []entry

func readEntries(folder string) (all entries, err error) {
	names, err := os.ReadDir(folder)
	if missing(err) {
		return nil, nil
	}
	for _, name := range names {
		all = append(all, readEntry(filepath.Join(folder, name.Name())))
	}
	return all, err
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func readEntry(dir string) entry {
	content, err := os.ReadFile(filepath.Join(dir, "gitdir"))
	if err != nil {
		// Without that file it is nobody's. One that cannot be read is of another user.
		return entry{dir: dir, outside: !missing(err)}
	}
	e := entry{dir: dir, gitdir: string(content)}
	e.path = resolve(from(dir, strings.TrimSuffix(strings.TrimRight(e.gitdir, "\r\n"), "/.git")))
	e.present = sameFile(backlink(e.path), dir)
	mark, err := os.ReadFile(filepath.Join(dir, markFile))
	e.outside = !e.present && (err != nil || string(mark) != e.gitdir)
	return e
}

// backlink returns the entry that the .git file of a worktree names, if it has one.
func backlink(worktree string) string {
	content, _ := os.ReadFile(worktree + "/.git")
	if dir, found := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), "gitdir: "); found {
		return from(worktree, dir)
	}
	return ""
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, secondErr := os.Stat(b)
	return err == nil && secondErr == nil && os.SameFile(first, second)
}

// resolve makes a path absolute, and follows the links in as much of it as exists.
func resolve(path string) string {
	if !filepath.IsAbs(path) {
		current, _ := syscall.Getwd()
		path = current + "/" + path
	}
	resolved := "/"
	for name := range strings.SplitSeq(path, "/") {
		resolved = filepath.Join(resolved, name)
		if target, err := filepath.EvalSymlinks(resolved); err == nil {
			resolved = target
		}
	}
	return resolved
}

// mark notes the worktrees that are present, so that they can be pruned once they are gone.
// One that cannot be marked is then only kept for longer.
func (all entries) mark() {
	for _, e := range all {
		file := filepath.Join(e.dir, markFile)
		if mark, _ := os.ReadFile(file); e.present && string(mark) != e.gitdir {
			_ = os.WriteFile(file, []byte(e.gitdir), 0o644) //nolint:gosec // As git's own files are.
		}
	}
}

// outside returns the first entry that matches and is of a worktree outside.
func (all entries) outside(matches func(entry) bool) (entry, bool) {
	for _, e := range all {
		if e.outside && matches(e) {
			return e, true
		}
	}
	return entry{}, false
}

// at matches the entry of a folder. It ignores case, as git may.
func at(path string) func(entry) bool {
	path = resolve(path)
	return func(e entry) bool { return strings.EqualFold(e.path, path) }
}

// named matches what git takes a word for: the only worktree whose path ends so, or else a path.
func (all entries) named(dir, word string) func(entry) bool {
	var found []string
	// Which of the two git uses depends on core.ignoreCase.
	for _, fold := range []func(string) string{strings.Clone, strings.ToLower} {
		ending := slices.DeleteFunc(slices.Clone(all), func(e entry) bool { return !strings.HasSuffix(fold(e.path), "/"+fold(word)) })
		if len(ending) == 1 {
			found = append(found, ending[0].dir)
		}
	}
	isAt := at(from(dir, word))
	return func(e entry) bool { return slices.Contains(found, e.dir) || isAt(e) }
}
