// Package ignore matches paths against .gitignore files, as git does.
package ignore

import (
	"slices"
	"strings"
)

const (
	// MaxSize bounds the part of one file that counts.
	MaxSize = 256 << 10
	// maxTotal bounds the text of all the files that apply to one folder.
	maxTotal = 4 * MaxSize
)

// Rules is the files that apply in a folder. The zero value matches nothing.
type Rules struct {
	above    *Rules
	depth    int
	total    int
	patterns []pattern
}

// With returns r overlaid by a file whose folder is depth names deep. It does
// not change r.
func (r *Rules) With(depth int, file []byte) *Rules {
	if len(file) == 0 || r.total+len(file) > maxTotal {
		return r
	}
	next := &Rules{above: r, depth: depth, total: r.total + len(file)}
	for line := range strings.SplitSeq(strings.TrimPrefix(string(file), "\uFEFF"), "\n") {
		if p, ok := parse(strings.TrimSuffix(line, "\r")); ok {
			next.patterns = append(next.patterns, p)
		}
	}
	slices.Reverse(next.patterns)
	return next
}

// Match reports whether the rules cover a path, given as its names. The caller
// sees to it that all within a covered folder is covered.
func (r *Rules) Match(names []string, isFolder bool) bool {
	matched, _ := r.Decide(names, isFolder)
	return matched
}

// Decide is Match, and also reports whether any pattern spoke of the path.
func (r *Rules) Decide(names []string, isFolder bool) (matched, decided bool) {
	for ; r != nil; r = r.above {
		for i := range r.patterns {
			if p := &r.patterns[i]; (isFolder || !p.foldersOnly) && p.match(names[r.depth:]) {
				return !p.negated, true
			}
		}
	}
	return false, false
}

// pattern is one line of a file.
type pattern struct {
	negated, foldersOnly bool
	// anchored is matched against the whole path, and not just its last name.
	anchored bool
	globs    []glob
}

func parse(line string) (p pattern, ok bool) {
	if strings.HasPrefix(line, "#") {
		return p, false
	}
	line, p.negated = strings.CutPrefix(trimSpaces(line), "!")
	line, p.foldersOnly = strings.CutSuffix(line, "/")
	p.anchored = strings.Contains(line, "/")
	if p.globs, ok = compile(strings.TrimPrefix(line, "/")); !ok || line == "" {
		return p, false
	}
	if last := len(p.globs) - 1; p.anchored && p.globs[last].anyDepth {
		// "a/**" covers what is in a, and not a.
		p.globs = slices.Insert(p.globs, last, glob{steps: []step{{star: true}}})
	}
	return p, true
}

// trimSpaces drops the spaces at the end that no backslash quotes.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	return line[:min(len(line), len(trimmed)+backslashes%2)]
}

// match only ever retries from the latest "**", so it is at worst quadratic.
func (p *pattern) match(names []string) bool {
	if !p.anchored {
		return p.globs[0].match(names[len(names)-1])
	}
	g, retryGlob, retryName := 0, -1, 0
	for n := 0; n < len(names); {
		switch {
		case g < len(p.globs) && p.globs[g].anyDepth:
			g, retryGlob, retryName = g+1, g+1, n
		case g < len(p.globs) && p.globs[g].match(names[n]):
			g, n = g+1, n+1
		case retryGlob < 0:
			return false
		default:
			retryName++
			g, n = retryGlob, retryName
		}
	}
	return !slices.ContainsFunc(p.globs[g:], func(rest glob) bool { return !rest.anyDepth })
}
