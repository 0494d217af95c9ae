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

// call is a command line of the form: git GLOBALS worktree ACTION ARGS.
type call struct {
	globals []string
	// dir is where -C has git work. It is empty, or relative, if that depends on the current folder.
	dir    string
	action string
	args   []string
}

// parseCall reports false for any other command line.
func parseCall(words []string) (c call, ok bool) {
	if c, ok = parseCommand(words, "worktree"); !ok || len(c.args) == 0 {
		return call{}, false
	}
	c.action, c.args = c.args[0], c.args[1:]
	return c, true
}

// parseCommand reads a command line of the form: git GLOBALS COMMAND ARGS.
func parseCommand(words []string, command string) (c call, ok bool) {
	at := 0
	for ; at < len(words) && strings.HasPrefix(words[at], "-"); at++ {
		if option := words[at]; slices.Contains(takesValue, option) && at+1 < len(words) {
			if at++; option == "-C" && words[at] != "" {
				c.dir = from(c.dir, words[at])
			}
		} else if slices.Contains([]string{"-h", "--help", "-v", "--version"}, option) {
			return call{}, false
		}
	}
	if at == len(words) || words[at] != command {
		return call{}, false
	}
	c.globals, c.args = words[:at], words[at+1:]
	return c, true
}

// from returns a path that starts at dir. It cleans nothing, since ".." may follow a link.
func from(dir, path string) string {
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
func (c call) operands() (operands []string) {
	for at := 0; at < len(c.args); at++ {
		switch word := c.args[at]; {
		case endsOptions(word):
			return append(operands, c.args[at+1:]...)
		case word == "-" || !strings.HasPrefix(word, "-"):
			operands = append(operands, word)
		case abbreviates(word, "--reason") && len(word) > len("--re"), word[1] != '-' && strings.IndexAny(word, "bB") == len(word)-1:
			at++
		}
	}
	return operands
}

// pruning is what "git worktree prune" was asked for.
type pruning struct {
	dryRun, verbose bool
	// expiry holds the options that say how old an entry must be.
	expiry []string
}

// parsePruning reports false if there is a word that it does not know.
func parsePruning(args []string) (p pruning, ok bool) {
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
			return pruning{}, false
		}
	}
	return p, true
}
