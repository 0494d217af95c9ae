package console

import (
	"bufio"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// charsetScanLimit is how many bytes of a page a browser must search for a charset declaration.
	charsetScanLimit = 1024
	utf8BOM          = "\xef\xbb\xbf"
)

var (
	// These encodings treat a byte order mark as an ordinary character, so it is preserved.
	littleEndian = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	bigEndian    = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)

	charsetInContent = regexp.MustCompile(`(?i)charset\s*=\s*["']?([^\s"';]+)`)
)

// inject returns page with tag added, and with the policy of each <meta> passed
// through amend. The charset is that of the Content-Type header, if it has one.
func inject(page io.Reader, charset, tag string, amend func(string) string) io.Reader {
	return lazily(func() (io.Reader, error) {
		in := newSource(page)
		utf16 := utf16Of(in, charset)
		if utf16 == nil {
			return newRewriter(in, charset != "", tag, amend), nil
		}
		asUTF8 := newSource(transform.NewReader(in, utf16.NewDecoder()))
		return transform.NewReader(newRewriter(asUTF8, true, tag, amend), utf16.NewEncoder()), nil
	})
}

// utf16Of returns the page's encoding if it is UTF-16, and otherwise nil, because markup is ASCII in every other
// charset. A byte order mark overrules the header.
func utf16Of(in *bufio.Reader, charset string) encoding.Encoding {
	switch {
	case startsWith(in, "\xff\xfe"):
		return littleEndian
	case startsWith(in, "\xfe\xff"):
		return bigEndian
	case startsWith(in, utf8BOM):
		return nil
	}
	switch strings.ToLower(charset) {
	case "utf-16", "utf-16le", "unicode", "ucs-2":
		return littleEndian
	case "utf-16be":
		return bigEndian
	}
	return nil
}

// charsetOf returns the charset that a <meta> declares, if any.
func charsetOf(attrs map[string]string) string {
	if attrs["charset"] == "" && strings.EqualFold(attrs["http-equiv"], "content-type") {
		if found := charsetInContent.FindStringSubmatch(attrs["content"]); found != nil {
			return found[1]
		}
	}
	return attrs["charset"]
}
