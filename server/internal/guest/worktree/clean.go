//go:build linux

package worktree

// "git clean" skips a worktree inside the project only if the worktree's .git file leads to a repository.
// If the host made the worktree, that file holds a path on the host, so git in the sandbox would delete it.

import (
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// safeCleanArgs returns the arguments of a "git clean", with patterns added that exclude such worktrees.
func (c invocation) safeCleanArgs(git string) []string {
	words := slices.Concat(c.globals, []string{"clean"})
	revParseArgs := slices.Concat(c.globals, []string{"--no-pager", "rev-parse", "--show-toplevel", "--git-common-dir"})
	// If this fails, "git clean" fails too, and prints the reason.
	if out, err := exec.Command(git, revParseArgs...).Output(); err == nil { //nolint:noctx // It ends with its caller.
		top, common, _ := strings.Cut(strings.TrimSuffix(string(out), "\n"), "\n")
		all, _ := readEntries(resolve(joinPath(c.dir, common) + "/worktrees"))
		for _, e := range all {
			if inner, found := e.within(top); found {
				for _, pattern := range keepPatterns(inner, c.onlyIgnored()) {
					words = append(words, "--exclude="+pattern)
				}
			}
		}
	}
	return append(words, c.args...)
}

// within finds a worktree that the host made under the folder top, and returns its path relative
// to top. That path is a suffix of the worktree's path on the host.
func (e entry) within(top string) (inner string, found bool) {
	for rest, more := e.path, e.outside; more; {
		_, rest, more = strings.Cut(rest, "/")
		if more && filepath.Base(backlink(top+"/"+rest)) == filepath.Base(e.dir) {
			return rest, true
		}
	}
	return "", false
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// keepPatterns returns the --exclude patterns that protect a folder. With -X, git deletes what the patterns match, so they are negated.
func keepPatterns(folder string, onlyIgnored bool) []string {
	folder = "/" + globEscaper.Replace(folder)
	if !onlyIgnored {
		return []string{folder + "/"}
	}
	patterns := []string{"!" + folder + "/**"}
	for ; folder != "/"; folder = path.Dir(folder) {
		patterns = append(patterns, "!"+folder+"/")
	}
	return patterns
}

// onlyIgnored reports whether a "git clean" has the option -X.
func (c invocation) onlyIgnored() bool {
	for at := 0; at < len(c.args) && !endsOptions(c.args[at]); at++ {
		word := c.args[at]
		switch flags, value, excludes := strings.Cut(word, "e"); {
		case abbreviates(word, "--exclude"):
			at++
		case !strings.HasPrefix(word, "-") || strings.HasPrefix(word, "--"):
		case strings.Contains(flags, "X"):
			return true
		case excludes && value == "":
			at++
		}
	}
	return false
}
