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
	// charsetReach is how far into a page a browser must look for its charset.
	charsetReach = 1024
	utf8BOM      = "\xef\xbb\xbf"
)

var (
	// A byte order mark passes through these as a character.
	littleEndian = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	bigEndian    = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)

	charsetInContent = regexp.MustCompile(`(?i)charset\s*=\s*["']?([^\s"';]+)`)
)

// inject returns page with tag added, and with the policy of each <meta> passed
// through amend. The charset is that of the Content-Type header, if it has one.
func inject(page io.Reader, charset, tag string, amend func(string) string) io.Reader {
	return lazily(func() (io.Reader, error) {
		in := newSource(page)
		wide := utf16Of(in, charset)
		if wide == nil {
			return newRewriter(in, charset != "", tag, amend), nil
		}
		narrow := newSource(transform.NewReader(in, wide.NewDecoder()))
		return transform.NewReader(newRewriter(narrow, true, tag, amend), wide.NewEncoder()), nil
	})
}

// utf16Of returns nil for a page whose markup is ASCII, as it is in every
// charset but UTF-16. A byte order mark overrules the header.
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
