package console

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/net/html"
	"golang.org/x/text/encoding"
	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

const testTag = `<script src="/ours"></script>`

func unchanged(policy string) string { return policy }

// rewritten passes a page through inject, cut into the given reads.
func rewritten(charset string, chunks ...string) string {
	var readers []io.Reader
	for _, chunk := range chunks {
		readers = append(readers, strings.NewReader(chunk))
	}
	out, err := io.ReadAll(inject(io.MultiReader(readers...), charset, testTag, unchanged))
	if err != nil {
		panic(err)
	}
	return string(out)
}

// markedPages are pages with a ^ where the tag belongs.
var markedPages = []string{
	"<!doctype html><html><head>^<title>a</title></head><body>b",
	"<!DOCTYPE HTML>\r\n<HTML LANG=en>\r\n<HEAD>^\r\n<TITLE>a</TITLE>",
	utf8BOM + "<!doctype html><head>^<meta charset=utf-8>",
	utf8BOM + "^hello",
	"<!-- <head> --><!doctype html><!--[if IE]><html><head><![endif]--><html><head data-a='>' b=\">\">^<link>",
	"<!--><!doctype html><!---><!-- a --!><head/>^",
	"<?xml version='1.0'?>\n<!doctype html><head\n>^",
	"<!doctype html>\n^<header><head>",
	"<!doctype html><html>^<body><script>'<head>'</script>",
	"<!doctype html>^<title><head></title>",
	"<!doctype html>^<script>first()</script><head>",
	"<!doctype html>^</head>",
	"^<h1>no doctype</h1>",
	"<!><head>^",
	"<!> ^<p>",
	"^<3 <head>",
	"^",
	"<!doctype html>^",
	"<!doctype html>^<!-- never closed",
	"<!doctype html>^<head a='never closed>",
	"<head>^<script>never closed",
	"<head>^<title>\xe9\xff\x00</title>",
}

func TestTheTagIsFirstInTheHeadHoweverThePageIsCut(t *testing.T) {
	for _, marked := range markedPages {
		page, want := strings.Replace(marked, "^", "", 1), strings.Replace(marked, "^", testTag, 1)
		for _, charset := range []string{"", "utf-8"} {
			for cut := range len(page) + 1 {
				if got := rewritten(charset, page[:cut], page[cut:]); got != want {
					t.Fatalf("cut at %d: got %q, want %q", cut, got, want)
				}
			}
		}
	}
}

// parseTree describes the tree that a browser builds from a page, without our script. It also reports whether that
// script was the first element of the head.
func parseTree(page string) (tree string, first bool) {
	doc, err := html.Parse(strings.NewReader(strings.TrimPrefix(page, utf8BOM)))
	if err != nil {
		return "", true // Too deeply nested for this parser.
	}
	var out strings.Builder
	for n := range doc.Descendants() {
		if n.Data == "script" && len(n.Attr) > 0 && n.Attr[0].Val == "/ours" {
			first = n.Parent.Data == "head" && n.PrevSibling == nil
		} else if n.Type == html.ElementNode || n.Type == html.DoctypeNode {
			// A doctype that came too late would be missing here.
			out.WriteString(n.Parent.Data + ">" + n.Data + " ")
		}
	}
	return out.String(), first
}

var unfinishedDoctype = regexp.MustCompile(`(?i)<!doctype[^>]*$`)

func checkPage(t interface{ Fatalf(string, ...any) }, page string) {
	got := rewritten("utf-8", page)
	if got == page && unfinishedDoctype.MatchString(page) {
		return
	}
	if strings.Replace(got, testTag, "", 1) != page || len(got) == len(page) {
		t.Fatalf("%q became %q", page, got)
	}
	before, _ := parseTree(page)
	if after, first := parseTree(got); !first || after != before {
		t.Fatalf("%q parses as %q, and was %q", got, after, before)
	}
	if bytewise := rewritten("", strings.Split(page, "")...); len(page) < charsetScanLimit/2 && bytewise != got {
		t.Fatalf("got %q in small reads, and %q in one", bytewise, got)
	}
}

func TestOnlyTheTagIsAddedWhereverAPageIsCut(t *testing.T) {
	pieces := []string{
		"<!doctype html>", "<html>", "<HTML a='>'>", "<head>", "<HEAD b>", "</head>", "<header>", "<body>", "<!--", "-->", "<!>", "<?x?>",
		" ", "\r\n", "text", "<", ">", "\"", "<script>", "</script>", "<title>", "</title>",
		"<meta charset=utf-8>", "<link>", "</p>", "<noscript>",
	}
	rapid.Check(t, func(t *rapid.T) {
		page := rapid.SampledFrom([]string{"", utf8BOM}).Draw(t, "start") +
			strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 10).Draw(t, "pieces"), "")
		checkPage(t, page)
		whole := rewritten("", page)
		for cut := range len(page) {
			if got := rewritten("", page[:cut], page[cut:]); got != whole {
				t.Fatalf("cut at %d: got %q, want %q", cut, got, whole)
			}
		}
	})
}

func FuzzInject(f *testing.F) {
	for _, marked := range markedPages {
		f.Add(strings.Replace(marked, "^", "", 1))
	}
	f.Fuzz(func(t *testing.T, page string) {
		if strings.Contains(page, "/ours") || utf16Of(newSource(strings.NewReader(page)), "") != nil {
			return
		}
		checkPage(t, page)
	})
}

var errStalled = errors.New("the app has sent no more yet")

// stall stands in for an app that has more to send. When it is read, it records the output so far.
type stall struct {
	out  *bytes.Buffer
	seen *string
}

func (s stall) Read([]byte) (int, error) {
	*s.seen = s.out.String()
	return 0, errStalled
}

func TestAStreamIsNotHeldBack(t *testing.T) {
	for marked, charset := range map[string]string{
		"<!doctype html><head>^":                         "utf-8",
		"<head>^<script>early()</script>\n":              "utf-8",
		"<head>^<meta charset=utf-8><link rel=preload>":  "",
		"<head>^<title>a</title></head><body>Loading":    "",
		"<!doctype html>^Loading":                        "",
		"^a":                                             "",
		"<head>^" + strings.Repeat("<link rel=a>", 1000): "",
	} {
		var out bytes.Buffer
		var seen string
		page := io.MultiReader(strings.NewReader(strings.Replace(marked, "^", "", 1)), stall{&out, &seen})
		_, err := io.Copy(struct{ io.Writer }{&out}, inject(page, charset, testTag, unchanged))
		if want := strings.Replace(marked, "^", testTag, 1); seen != want || !errors.Is(err, errStalled) {
			t.Errorf("got %.80q and %v, want %.80q", seen, err, want)
		}
	}
}

func TestACharsetStaysWithinReach(t *testing.T) {
	for _, meta := range []string{`<meta charset="koi8-r">`, `<META content='text/html; charset=koi8-r' HTTP-EQUIV=Content-Type>`} {
		for padding := 900; ; padding++ {
			page := "<!doctype html><head><script>" + strings.Repeat("x", padding) + "</script>" + meta
			if len(page) > charsetScanLimit {
				break
			}
			got, want := rewritten("", page), strings.Replace(page, "<head>", "<head>"+testTag, 1)
			if len(want) > charsetScanLimit {
				want = strings.Replace(page, "<head>", `<head><meta charset="koi8-r"><script src="/ours" data-meta></script>`, 1)
			}
			if got != want {
				t.Fatalf("a page of %d bytes starts %.100q", len(page), got)
			}
		}
	}
}

func TestUTF16StaysUTF16(t *testing.T) {
	for _, c := range []struct {
		charset, mark string
		encoding      encoding.Encoding
	}{{"", "\ufeff", littleEndian}, {"utf-8", "\ufeff", bigEndian}, {"UTF-16", "", littleEndian}, {"utf-16be", "", bigEndian}} {
		page, _ := c.encoding.NewEncoder().String(c.mark + "<!doctype html><head></head>é😀")
		want, _ := c.encoding.NewEncoder().String(c.mark + "<!doctype html><head>" + testTag + "</head>é😀")
		got, err := io.ReadAll(inject(iotest.OneByteReader(strings.NewReader(page)), c.charset, testTag, unchanged))
		if string(got) != want || err != nil {
			t.Errorf("%q: got %q, %v", c.charset, got, err)
		}
	}
}

func TestAHeadOverTheLimitPassesWhole(t *testing.T) {
	long := strings.Repeat("x", maxHead)
	if page := "<!--" + long + "--><!doctype html><head>"; rewritten("", page) != page {
		t.Error("a page whose doctype was out of reach was changed")
	}
	if rest := "<style>" + long + "</style>"; rewritten("", "<head>"+rest) != "<head>"+testTag+rest {
		t.Error("a page with a long style was damaged")
	}
}

func BenchmarkInject(b *testing.B) {
	page := slices.Concat([]byte("<!doctype html><head>"), bytes.Repeat([]byte(`<link rel="preload" href="/a.js">`), 30),
		bytes.Repeat([]byte("<p>text</p>"), 100_000))
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"copy":   func(r io.Reader) io.Reader { return struct{ io.Reader }{r} },
		"inject": func(r io.Reader) io.Reader { return inject(r, "utf-8", testTag, unchanged) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(page)))
			for b.Loop() {
				_, _ = io.Copy(io.Discard, wrap(bytes.NewReader(page)))
			}
		})
	}
}
