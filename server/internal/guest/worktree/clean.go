//go:build linux

package worktree

// "git clean" leaves a worktree in the project alone only if its .git file leads to a repository.
// That of a worktree which the host made holds the host's path, so here it would be deleted.

import (
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// sparing returns the words of a "git clean", with patterns that keep it out of such worktrees.
func (c call) sparing(git string) []string {
	words := slices.Concat(c.globals, []string{"clean"})
	question := slices.Concat(c.globals, []string{"--no-pager", "rev-parse", "--show-toplevel", "--git-common-dir"})
	// Where this fails, so does the command, and says why.
	if out, err := exec.Command(git, question...).Output(); err == nil { //nolint:noctx // It ends with its caller.
		top, common, _ := strings.Cut(strings.TrimSuffix(string(out), "\n"), "\n")
		all, _ := readEntries(resolve(from(c.dir, common) + "/worktrees"))
		for _, e := range all {
			if inner, found := e.within(top); found {
				for _, pattern := range keeping(inner, c.onlyIgnored()) {
					words = append(words, "--exclude="+pattern)
				}
			}
		}
	}
	return append(words, c.args...)
}

// within returns where under top the folder of a worktree outside can be seen. Its path there is the end of the host's.
func (e entry) within(top string) (inner string, found bool) {
	for rest, more := e.path, e.outside; more; {
		if _, rest, more = strings.Cut(rest, "/"); more && filepath.Base(backlink(top+"/"+rest)) == filepath.Base(e.dir) {
			return rest, true
		}
	}
	return "", false
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// keeping returns the patterns that spare a folder. With -X it is what they do not match that stays.
func keeping(folder string, onlyIgnored bool) []string {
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
func (c call) onlyIgnored() bool {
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
