package debug

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/network/secret"
)

const (
	// A stored secret shorter than minSecretLength is not masked, because it would also match ordinary text.
	minSecretLength = 8
	// margin is how much is searched on each side of a part of a text, so that no cut splits a secret.
	margin = 8 << 10
	// maxSummary is longer than any prefix or suffix that a debugger keeps when it shortens a string inside another value.
	maxSummary = 200
)

// tokenPatterns match text that looks like a credential. If a pattern has groups, only the groups are masked.
var tokenPatterns = []*regexp.Regexp{
	regexp.MustCompile(`(?:\b|\\[nrt])` +
		`((?:sk-|[rs]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|pypi-|hf_|AIza|carrel_)[\w-]{20,})`),
	regexp.MustCompile(`(?:AKIA|ASIA)[A-Z0-9]{16}`),
	regexp.MustCompile(`eyJ[\w-]{8,}\.[\w.-]{8,}`),
	regexp.MustCompile(`(?:Bearer|Basic) ([\w.~+/=-]{16,})`),
	regexp.MustCompile(`://[^\s/:@"']*:([^\s/@"']+)@`),
	regexp.MustCompile(`PRIVATE KEY-----((?:[\w+/=\s\\:,]|-\w)+)`),
	regexp.MustCompile(`(?i)pass(?:word|wd|phrase)["'\]]{0,2}` +
		`(?: ?[:=] ?` + beforeQuote + `(?:"((?:[^"\\\n]|\\.)+)|'((?:[^'\\\n]|\\.)+))|=([^\s&;"']+))`),
	regexp.MustCompile(`(?i)(?:secret|token|(?:api|access|private|secret)[_-]?key|credentials?)["'\]]{0,2}` +
		`(?: ?[:=] ?` + beforeQuote + `["']|=)([\w.~+/=-]{16,})`),
}

// beforeQuote is what may stand between a name's colon and its string.
const beforeQuote = `(?:b|\*+|interface \{\}\(string\) )?`

var (
	longWord     = regexp.MustCompile(`[\w+-]{32,}`)
	ellipsis     = regexp.MustCompile(`\.{3,}|…`)
	passwordName = regexp.MustCompile(`(?i)pass(?:word|wd|phrase)["'\]]{0,2}$`)
)

// mask replaces each byte of a secret with a star, so offsets do not change. Its zero value hides nothing.
type mask struct {
	known *secret.Mask
	// forms are the known secrets as they are, and as debuggers quote them.
	forms []string
}

func maskOf(secrets ...string) mask {
	m := mask{known: &secret.Mask{}}
	for _, value := range secrets {
		if len(value) >= minSecretLength {
			quoted := strconv.Quote(value)
			inGo := quoted[1 : len(quoted)-1]
			inPython := strings.ReplaceAll(inGo, `\"`, `"`)
			m.forms = append(m.forms, slices.Compact([]string{value, inGo, inPython, strings.ReplaceAll(inPython, `'`, `\'`)})...)
		}
	}
	for _, form := range m.forms {
		m.known.Add(form)
	}
	return m
}

func (s *Service) maskFor(user string) mask {
	if !s.Settings.Mask {
		return mask{}
	}
	return maskOf(s.Secrets(user)...)
}

func (d *debugger) newMask() mask { return d.maskFor(d.session.Project.User) }

func (m mask) text(text string) string {
	if m.known == nil {
		return text
	}
	masked := []byte(m.known.String(text))
	blot := func(from, to int) { copy(masked[from:to], strings.Repeat("*", to-from)) }
	for _, shape := range tokenPatterns {
		for _, at := range shape.FindAllStringSubmatchIndex(text, -1) {
			for group := min(2, len(at)-2); group < len(at); group += 2 {
				if at[group] >= 0 {
					blot(at[group], at[group+1])
				}
			}
		}
	}
	for _, at := range longWord.FindAllStringIndex(text, -1) {
		if looksRandom(text[at[0]:at[1]]) {
			blot(at[0], at[1])
		}
	}
	for _, at := range ellipsis.FindAllStringIndex(text, -1) {
		for _, form := range m.forms {
			before, after := secretAroundEllipsis(text[:at[0]], text[at[1]:], form)
			blot(at[0]-before, at[0])
			blot(at[1], at[1]+after)
		}
	}
	return string(masked)
}

// secretAroundEllipsis returns how many bytes of the secret's start end left, and how many bytes of its end start right.
func secretAroundEllipsis(left, right, secret string) (before, after int) {
	for n := minSecretLength; n < min(len(secret), maxSummary); n++ {
		if strings.HasSuffix(left, secret[:n]) {
			before = n
		}
		if strings.HasPrefix(right, secret[len(secret)-n:]) {
			after = n
		}
	}
	return before, after
}

// hidesChildren reports whether a value is a password that has children, such as its bytes. No part of such a value is shown.
func (m mask) hidesChildren(v driver.Value) bool {
	return m.known != nil && v.Children != nil && passwordName.MatchString(trimShadowMarker(v.Name))
}

// trimShadowMarker removes the parentheses that Delve puts around the name of a shadowed variable.
func trimShadowMarker(name string) string {
	if strings.HasPrefix(name, "(") {
		return strings.Trim(name, "()")
	}
	return name
}

// looksRandom distinguishes a key from an identifier, a hash or a UUID, by how often the word switches between
// upper case, lower case and digits.
func looksRandom(word string) bool {
	changes, last, seen := 0, 0, 0
	for _, c := range word {
		class := 0
		for i, is := range []func(rune) bool{unicode.IsUpper, unicode.IsLower, unicode.IsDigit} {
			if is(c) {
				class = 1 << i
			}
		}
		if class != 0 && class != last {
			changes, last, seen = changes+1, class, seen|class
		}
	}
	return seen == 7 && changes*100 >= len(word)*45
}

// value masks about size bytes of a text, starting at from, and returns them with their offsets. It never splits
// a character. The name is that of the variable, which may show that the text is secret.
func (m mask) value(name, text string, from, size int) (part string, start, end int) {
	runeStart := func(at int) int {
		for stop := at + utf8.UTFMax - 1; at < min(stop, len(text)) && !utf8.RuneStart(text[at]); {
			at++
		}
		return at
	}
	start = runeStart(min(from, len(text)))
	end = runeStart(min(start+size, len(text)))
	name = trimShadowMarker(name)
	first, lead := max(0, start-margin), name[max(0, len(name)-maxName):]+": "
	masked := m.text(lead + text[first:min(end+margin, len(text))])
	return masked[len(lead)+start-first : len(lead)+end-first], start, end
}

// clip masks a text and truncates it to about limit bytes.
func (m mask) clip(text string, limit int) string {
	part, _, end := m.value("", text, 0, limit)
	if end < len(text) {
		part += "…"
	}
	return part
}

// output is like value, for a program's output.
func (m mask) output(all *driver.Tail, from, size int) (part string, start, end int) {
	_, from = all.Slice(from, from)
	text, first := all.Slice(max(0, from-margin), from+size+margin)
	part, start, end = m.value("", text, max(0, from-first), size)
	return part, first + start, first + end
}
