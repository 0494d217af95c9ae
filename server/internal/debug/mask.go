package debug

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/internal/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/secret"
)

const (
	// minKnown is the length under which a stored secret would also match innocent text.
	minKnown = 8
	// margin is how much is searched on each side of a part of a text, so that no cut splits a secret.
	margin = 8 << 10
)

// shapes match what looks like a token. Where one has a group, only that is masked.
var shapes = []*regexp.Regexp{
	regexp.MustCompile(`(?:\b|\\[nrt])((?:sk-|[rs]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|pypi-|hf_|AIza|carrel_)[\w-]{20,})`),
	regexp.MustCompile(`(?:AKIA|ASIA)[A-Z0-9]{16}`),
	regexp.MustCompile(`eyJ[\w-]{8,}\.[\w.-]{8,}`),
	regexp.MustCompile(`(?:Bearer|Basic) ([\w.~+/=-]{16,})`),
	regexp.MustCompile(`://[^\s/:@"']*:([^\s/@"']+)@`),
	regexp.MustCompile(`PRIVATE KEY-----((?:[\w+/=\s\\:,]|-\w)+)`),
	regexp.MustCompile(`(?i)pass(?:word|wd|phrase)["'\]]{0,2}(?: ?[:=] ?b?(?:"((?:[^"\\\n]|\\.)+)|'((?:[^'\\\n]|\\.)+))|=([^\s&;"']+))`),
	regexp.MustCompile(`(?i)(?:secret|token|(?:api|access|private|secret)[_-]?key|credentials?)["'\]]{0,2}(?: ?[:=] ?b?["']|=)([\w.~+/=-]{16,})`),
}

var longWord = regexp.MustCompile(`[\w+-]{32,}`)

// mask hides secrets, and keeps lengths. Its zero value hides nothing.
type mask struct{ known *secret.Mask }

func (d *debugger) newMask() (m mask) {
	if d.Settings.Mask {
		m.known = &secret.Mask{}
		for _, value := range d.Secrets(d.session.Project.User) {
			if len(value) >= minKnown {
				m.known.Add(value)
			}
		}
	}
	return m
}

func (m mask) text(text string) string {
	if m.known == nil {
		return text
	}
	masked := []byte(m.known.String(text))
	blot := func(from, to int) { copy(masked[from:to], strings.Repeat("*", to-from)) }
	for _, shape := range shapes {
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
	return string(masked)
}

// looksRandom tells a key from a name, and from a hash or a UUID, by how often it changes between
// capitals, small letters and digits.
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

// value returns about size bytes of a text, from an offset on, and the offsets of what it returns.
// The text's name may show it to be secret.
func (m mask) value(name, text string, from, size int) (part string, start, end int) {
	whole := func(at int) int {
		for stop := at + utf8.UTFMax - 1; at < min(stop, len(text)) && !utf8.RuneStart(text[at]); {
			at++
		}
		return at
	}
	start = whole(min(from, len(text)))
	end = whole(min(start+size, len(text)))
	first, lead := max(0, start-margin), name[max(0, len(name)-maxName):]+": "
	masked := m.text(lead + text[first:min(end+margin, len(text))])
	return masked[len(lead)+start-first : len(lead)+end-first], start, end
}

// clip masks a text, and cuts it to about so many bytes.
func (m mask) clip(text string, most int) string {
	part, _, end := m.value("", text, 0, most)
	if end < len(text) {
		part += "…"
	}
	return part
}

// output is value for what a program wrote.
func (m mask) output(all *driver.Tail, from, size int) (part string, start, end int) {
	_, from = all.Slice(from, from)
	text, first := all.Slice(max(0, from-margin), from+size+margin)
	part, start, end = m.value("", text, max(0, from-first), size)
	return part, first + start, first + end
}
