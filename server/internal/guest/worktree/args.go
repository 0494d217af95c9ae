//go:build linux

package worktree

import (
	"path/filepath"
	"slices"
	"strings"
)

// takesValue lists git's own options whose value is the next word.
var takesValue = []string{
	"-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source", "--shallow-file", "--super-prefix",
}

// invocation is a command line of the form: git GLOBALS worktree ACTION ARGS.
type invocation struct {
	globals []string
	// dir is the folder that the -C options select. It is empty or relative if it depends on the current folder.
	dir    string
	action string
	args   []string
}

// parseInvocation parses a "git worktree" command line. It reports false for any other command.
func parseInvocation(words []string) (c invocation, ok bool) {
	c, ok = parseCommand(words, "worktree")
	if !ok || len(c.args) == 0 {
		return invocation{}, false
	}
	c.action, c.args = c.args[0], c.args[1:]
	return c, true
}

// parseCommand reads a command line of the form: git GLOBALS COMMAND ARGS.
func parseCommand(words []string, command string) (c invocation, ok bool) {
	at := 0
	for ; at < len(words) && strings.HasPrefix(words[at], "-"); at++ {
		if option := words[at]; slices.Contains(takesValue, option) && at+1 < len(words) {
			at++
			if option == "-C" && words[at] != "" {
				c.dir = joinPath(c.dir, words[at])
			}
		} else if slices.Contains([]string{"-h", "--help", "-v", "--version"}, option) {
			return invocation{}, false
		}
	}
	if at == len(words) || words[at] != command {
		return invocation{}, false
	}
	c.globals, c.args = words[:at], words[at+1:]
	return c, true
}

// joinPath returns path as seen from dir. It does not clean the result, since ".." may follow a symlink.
func joinPath(dir, path string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// abbreviates reports whether word is the long option, or the start of it, as git allows.
func abbreviates(word, option string) bool {
	return len(word) > len("--") && strings.HasPrefix(option, word)
}

func endsOptions(word string) bool { return word == "--" || word == "--end-of-options" }

// operands returns the words that are neither options nor their values.
func (c invocation) operands() (operands []string) {
	for at := 0; at < len(c.args); at++ {
		switch word := c.args[at]; {
		case endsOptions(word):
			return append(operands, c.args[at+1:]...)
		case word == "-" || !strings.HasPrefix(word, "-"):
			operands = append(operands, word)
		case abbreviates(word, "--reason") && len(word) > len("--re"), word[1] != '-' && strings.IndexAny(word, "bB") == len(word)-1:
			// The next word is the value of --reason, -b or -B.
			at++
		}
	}
	return operands
}

// pruneOptions are the options of "git worktree prune".
type pruneOptions struct {
	dryRun, verbose bool
	// expiry holds the options that say how old an entry must be.
	expiry []string
}

// parsePruneOptions reports false if there is a word that it does not know.
func parsePruneOptions(args []string) (p pruneOptions, ok bool) {
	for at := 0; at < len(args); at++ {
		word := args[at]
		name, _, hasValue := strings.Cut(word, "=")
		negates := func(option string) bool { return len(word) > len("--no-") && abbreviates(word, "--no-"+option) }
		switch {
		case endsOptions(word) && at == len(args)-1:
		case len(word) > 1 && word[0] == '-' && strings.Trim(word[1:], "nv") == "":
			p.dryRun, p.verbose = p.dryRun || strings.Contains(word, "n"), p.verbose || strings.Contains(word, "v")
		case abbreviates(word, "--dry-run"), negates("dry-run"):
			p.dryRun = !negates("dry-run")
		case abbreviates(word, "--verbose"), negates("verbose"):
			p.verbose = !negates("verbose")
		case abbreviates(name, "--expire") && hasValue, negates("expire"):
			p.expiry = append(p.expiry, word)
		case abbreviates(word, "--expire") && at+1 < len(args):
			at++
			p.expiry = append(p.expiry, "--expire="+args[at])
		default:
			return pruneOptions{}, false
		}
	}
	return p, true
}
