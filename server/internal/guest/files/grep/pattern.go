// Package grep finds a query in text, line by line.
package grep

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/protocol"
)

// maxProgram bounds the instructions of a compiled expression, and so the time spent on each byte.
const maxProgram = 5000

// Pattern is a compiled search. It is not safe for concurrent use.
type Pattern struct {
	re *regexp.Regexp
	// resumed is re preceded by one character of context, for a search that
	// continues from the middle of a line.
	resumed   *regexp.Regexp
	wholeWord bool
	// needle is a literal that every match contains. It rules out most lines far faster
	// than re can. If folded is set, the text must go through foldBytes before it is searched for needle.
	needle  []byte
	folded  bool
	scratch []byte
}

// Compile checks a search's query. Its error is a *protocol.Error.
func Compile(search protocol.Search) (*Pattern, error) {
	expr, flags := search.Query, syntax.Perl
	if strings.ContainsAny(expr, "\r\n") {
		return nil, protocol.Errorf(protocol.CodeInvalid, "the query has a line break, and a match lies within one line")
	}
	if !search.Regexp {
		expr = regexp.QuoteMeta(expr)
	}
	if !search.CaseSensitive {
		flags |= syntax.FoldCase
	}
	tree, err := syntax.Parse(expr, flags)
	if err != nil {
		return nil, invalid(err)
	}
	if program, err := syntax.Compile(tree.Simplify()); err != nil || len(program.Inst) > maxProgram {
		return nil, protocol.Errorf(protocol.CodeInvalid, "the regular expression repeats too much: it may expand to %d steps", maxProgram)
	}
	p := &Pattern{wholeWord: search.WholeWord}
	p.re, err = regexp.Compile(tree.String())
	if err == nil {
		p.resumed, err = regexp.Compile(`(?s:.)(` + tree.String() + `)`)
	}
	if err != nil {
		return nil, invalid(err)
	}
	var needle string
	needle, p.folded = requiredLiteral(tree)
	p.needle = []byte(needle)
	if p.folded {
		foldBytes(p.needle, p.needle)
	}
	return p, nil
}

func invalid(err error) error {
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		return protocol.Errorf(protocol.CodeInvalid, "the regular expression has %s at %.64q", bad.Code, bad.Expr)
	}
	return protocol.Errorf(protocol.CodeInvalid, "the regular expression is not valid: %v", err)
}

// requiredLiteral returns the longest literal text that every match contains.
func requiredLiteral(tree *syntax.Regexp) (text string, anyCase bool) {
	switch tree.Op {
	case syntax.OpLiteral:
		anyCase = tree.Flags&syntax.FoldCase != 0
		unsure := func(r rune) bool {
			size := utf8.RuneLen(r)
			return r == utf8.RuneError || anyCase && (utf8.RuneLen(unicode.ToLower(r)) != size || utf8.RuneLen(unicode.ToUpper(r)) != size)
		}
		for part := range strings.FieldsFuncSeq(string(tree.Rune), unsure) {
			if len(part) > len(text) {
				text = part
			}
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range tree.Sub {
			if part, partAnyCase := requiredLiteral(sub); len(part) > len(text) {
				text, anyCase = part, partAnyCase
			}
		}
	}
	return text, anyCase
}

// foldTable maps ASCII letters to lower case, and all bytes beyond ASCII to one value.
var foldTable = func() (table [256]byte) {
	for b := range table {
		table[b] = byte(min(b, utf8.RuneSelf))
		if 'A' <= b && b <= 'Z' {
			table[b] += 'a' - 'A'
		}
	}
	return table
}()

func foldBytes(dst, src []byte) {
	dst = dst[:len(src)]
	for i, b := range src {
		dst[i] = foldTable[b]
	}
}
