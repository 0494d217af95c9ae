package grep

import (
	"bytes"
	"context"
	"io"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// longLine is the line length from which a search can be cancelled within a line.
	longLine = 4 << 10
	// window is the most text that is folded at a time.
	window = 32 << 10
	// These bound the parts of a Match, in characters.
	maxBefore, maxText, maxAfter = 60, 256, 160
)

// Scan returns the matches in a file's content, without their Path, until ctx
// ends. Lines end as they do in the editor: in LF, CRLF or CR.
func (p *Pattern) Scan(ctx context.Context, content []byte) iter.Seq[protocol.Match] {
	text := bytes.TrimPrefix(content, []byte("\uFEFF"))
	return func(yield func(protocol.Match) bool) {
		number, counted := 1, 0
		for from := 0; from < len(text) && ctx.Err() == nil; {
			at := p.index(text[from:])
			if at < 0 {
				return
			}
			start, end := lineAround(text[from:], at)
			start, end = from+start, from+end
			number, counted = number+countLineBreaks(text[counted:start]), start
			line, column, measured := text[start:end], 0, 0
			for left, right := range p.spans(ctx, line) {
				if left == right || p.wholeWord && !standsAlone(line, left, right) {
					continue
				}
				column, measured = column+utf16Len(line[measured:left]), left
				if !yield(describe(line, left, right, number, column)) {
					return
				}
			}
			from = end + 1
			if bytes.HasPrefix(text[end:], []byte("\r\n")) {
				from++
			}
		}
	}
}

// index returns where in text the next match might be, or -1.
func (p *Pattern) index(text []byte) int {
	if !p.folded || len(p.needle) == 0 {
		return bytes.Index(text, p.needle)
	}
	// The window starts small and grows, so that text with a match on each line is
	// not folded over and over.
	for from, step := 0, 128; from < len(text); from, step = from+step, min(2*step, window) {
		part := text[from:min(from+step+len(p.needle), len(text))]
		p.scratch = slices.Grow(p.scratch[:0], len(part))[:len(part)]
		foldBytes(p.scratch, part)
		if at := bytes.Index(p.scratch, p.needle); at >= 0 {
			return from + at
		}
	}
	return -1
}

func lineAround(text []byte, at int) (start, end int) {
	for start = at; start > 0 && text[start-1] != '\n' && text[start-1] != '\r'; {
		start--
	}
	for end = at; end < len(text) && text[end] != '\n' && text[end] != '\r'; {
		end++
	}
	return start, end
}

func countLineBreaks(text []byte) int {
	return bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
}

// spans returns where each match in a line starts and ends.
func (p *Pattern) spans(ctx context.Context, line []byte) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		if len(line) < longLine {
			for _, span := range p.re.FindAllIndex(line, -1) {
				if !yield(span[0], span[1]) {
					return
				}
			}
			return
		}
		span := p.re.FindReaderIndex(&runeReader{ctx, line})
		for span != nil && ctx.Err() == nil && yield(span[0], span[1]) {
			// The context is the last character of the match or, after an empty
			// match, the next character.
			from := span[1]
			if span[0] < span[1] {
				_, size := utf8.DecodeLastRune(line[:from])
				from -= size
			}
			span = p.resumed.FindReaderSubmatchIndex(&runeReader{ctx, line[from:]})
			if span != nil {
				span = []int{from + span[2], from + span[3]}
			}
		}
	}
}

// runeReader reads text, and reports io.EOF early when ctx ends.
type runeReader struct {
	ctx  context.Context
	rest []byte
}

func (r *runeReader) ReadRune() (rune, int, error) {
	if len(r.rest) == 0 || r.ctx.Err() != nil {
		return 0, 0, io.EOF
	}
	next, size := utf8.DecodeRune(r.rest)
	r.rest = r.rest[size:]
	return next, size, nil
}

// standsAlone reports whether neither end of a match is within a word.
func standsAlone(line []byte, left, right int) bool {
	inWord := func(r rune, _ int) bool { return r == '_' || unicode.In(r, unicode.L, unicode.N, unicode.M) }
	joined := func(at int) bool { return inWord(utf8.DecodeLastRune(line[:at])) && inWord(utf8.DecodeRune(line[at:])) }
	return !joined(left) && !joined(right)
}

func utf16Len(text []byte) (n int) {
	for _, r := range string(text) {
		n += utf16.RuneLen(r)
	}
	return n
}

func describe(line []byte, left, right, number, column int) protocol.Match {
	start := left
	for n := 0; n < maxBefore && start > 0; n++ {
		_, size := utf8.DecodeLastRune(line[:start])
		start -= size
	}
	m := protocol.Match{Line: number, Column: column, Before: clip(line[start:left], maxBefore), Text: clip(line[left:right], maxText)}
	if utf8.RuneCount(line[left:right]) <= maxText {
		m.After = clip(line[right:], maxAfter)
	}
	return m
}

// clip returns the first characters of text, as valid UTF-8.
func clip(text []byte, limit int) string {
	var out strings.Builder
	for ; limit > 0 && len(text) > 0; limit-- {
		r, size := utf8.DecodeRune(text)
		out.WriteRune(r)
		text = text[size:]
	}
	return out.String()
}
