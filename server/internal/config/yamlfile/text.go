package yamlfile

import (
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
	// Text copied from a web page has no-break spaces where YAML needs spaces:
	// at the start of a line, and after a colon or a dash.
	structuralSpaces = regexp.MustCompile(`(?m)(^|[:-])[ \x{a0}]+`)
	trailingSpaces   = regexp.MustCompile(`(?m)[ \t\x{a0}]+$`)
)

// PlainText decodes a file that is UTF-8, or UTF-16 with a byte order mark. It normalizes line endings and spaces,
// and keeps the line numbers. Bytes in any other encoding are passed through, for the caller to refuse.
func PlainText(content []byte) string {
	// The decoder replaces malformed UTF-16 with U+FFFD, so it cannot fail.
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(content))
	text = strings.TrimRight(text, "\x1a") // The end-of-file mark that some Windows tools append.
	text = trailingSpaces.ReplaceAllString(lineEnds.Replace(text), "")
	return structuralSpaces.ReplaceAllStringFunc(text, func(spaces string) string {
		return strings.ReplaceAll(spaces, "\u00a0", " ")
	})
}
