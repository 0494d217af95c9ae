package yamlfile

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strings"
	"unicode/utf16"
)

var (
	lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
	// Text copied from a web page has no-break spaces where YAML needs spaces:
	// at the start of a line, and after a colon or a dash.
	structuralSpaces = regexp.MustCompile(`(?m)(^|[:-])[ \x{a0}]+`)
	trailingSpaces   = regexp.MustCompile(`(?m)[ \t\x{a0}]+$`)
)

// PlainText undoes what editors and other systems do to a text file, and
// keeps its lines' numbers.
func PlainText(content []byte) string {
	text := string(content)
	if order := utf16Order(content); order != nil {
		units := make([]uint16, len(content)/2)
		for i := range units {
			units[i] = order.Uint16(content[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	text = strings.TrimRight(strings.TrimLeft(text, "\ufeff"), "\x1a")
	text = trailingSpaces.ReplaceAllString(lineEnds.Replace(text), "")
	return structuralSpaces.ReplaceAllStringFunc(text, func(spaces string) string {
		return strings.ReplaceAll(spaces, "\u00a0", " ")
	})
}

// utf16Order tells UTF-16 by its byte-order mark or, as YAML does, by the zero
// half of a first ASCII character.
func utf16Order(content []byte) binary.ByteOrder {
	switch {
	case len(content) < 2 || len(content)%2 != 0:
		return nil
	case bytes.HasPrefix(content, []byte{0xff, 0xfe}), content[0] != 0 && content[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(content, []byte{0xfe, 0xff}), content[0] == 0 && content[1] != 0:
		return binary.BigEndian
	}
	return nil
}
