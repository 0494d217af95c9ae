package grep

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

var lineBreak = regexp.MustCompile("\r\n|\r|\n")

// scanBothWays returns the matches that Scan finds, with its shortcuts, and those that a plain search of each line finds.
func scanBothWays(t *testing.T, search protocol.Search, text string) (got, want [][2]int) {
	pattern, err := Compile(search)
	if err != nil {
		return nil, nil
	}
	for m := range pattern.Scan(t.Context(), []byte(text)) {
		got = append(got, [2]int{m.Line, m.Column})
	}
	expr := search.Query
	if !search.Regexp {
		expr = regexp.QuoteMeta(expr)
	}
	if !search.CaseSensitive {
		expr = "(?i)" + expr
	}
	plain := regexp.MustCompile(expr)
	for i, line := range lineBreak.Split(strings.TrimPrefix(text, "\uFEFF"), -1) {
		for _, span := range plain.FindAllStringIndex(line, -1) {
			if span[0] < span[1] {
				want = append(want, [2]int{i + 1, len(utf16.Encode([]rune(line[:span[0]])))})
			}
		}
	}
	return got, want
}

func TestScanAgreesWithAPlainSearch(t *testing.T) {
	joined := func(limit int, pieces ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, limit), func(p []string) string { return strings.Join(p, "") })
	}
	texts := joined(30,
		"a", "A", "b", "k", "\u212a", "é", "É", "😀", ".", " ", "\n", "\r\n", "\r", "\uFEFF", "\xff", strings.Repeat("-", longLine))
	queries := joined(3, "a", "B", "k", "é", ".", "a+", "b*", "^", "$", `\b`, "(a|b)")
	rapid.Check(t, func(r *rapid.T) {
		search := protocol.Search{
			Query: queries.Draw(r, "query"), Regexp: rapid.Bool().Draw(r, "regexp"), CaseSensitive: rapid.Bool().Draw(r, "case"),
		}
		if got, want := scanBothWays(t, search, texts.Draw(r, "text")); !slices.Equal(got, want) {
			r.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestWholeWordsInAnyScript(t *testing.T) {
	pattern, err := Compile(protocol.Search{Query: "été", WholeWord: true})
	if err != nil {
		t.Fatal(err)
	}
	got := slices.Collect(pattern.Scan(t.Context(), []byte("société étés été_\n😀 (ÉTÉ)")))
	if want := []protocol.Match{{Line: 2, Column: 4, Before: "😀 (", Text: "ÉTÉ", After: ")"}}; !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestABadQuerySaysWhy(t *testing.T) {
	for query, want := range map[string]string{
		"a(": "missing closing )", "a\nb": "line break", strings.Repeat("a{1000}", 6): "repeats too much",
	} {
		if _, err := Compile(protocol.Search{Query: query, Regexp: true}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", query, err)
		}
	}
}

func FuzzScan(f *testing.F) {
	f.Add("a+b", "xaab\r\nAB", true, false)
	f.Add("ſ", "S\xffs", false, false)
	f.Fuzz(func(t *testing.T, query, text string, isRegexp, sensitive bool) {
		search := protocol.Search{Query: query, Regexp: isRegexp, CaseSensitive: sensitive}
		if !utf8.ValidString(query) || query == "" {
			return // The schema lets neither through.
		}
		if got, want := scanBothWays(t, search, text); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
