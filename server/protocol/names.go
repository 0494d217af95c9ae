package protocol

import (
	"strings"
	"unicode/utf8"
)

// strayBase is the first of the 256 characters that encode bytes which are not valid UTF-8.
const strayBase = 0x10FF00

// EncodePath writes a name or path from the disk, which may be any bytes, as
// the UTF-8 that goes on the wire.
func EncodePath(raw string) string {
	if !strings.ContainsFunc(raw, func(r rune) bool { return r == utf8.RuneError || r >= strayBase }) {
		return raw
	}
	var out []byte
	for raw != "" {
		r, size := utf8.DecodeRuneInString(raw)
		if r >= strayBase || r == utf8.RuneError && size == 1 {
			r, size = strayBase+rune(raw[0]), 1
		}
		out, raw = utf8.AppendRune(out, r), raw[size:]
	}
	return string(out)
}

// DecodePath undoes EncodePath. It never makes an ASCII byte, so no slash, dot
// or NUL can hide in a name.
func DecodePath(path string) string {
	var out []byte
	for path != "" {
		r, size := utf8.DecodeRuneInString(path)
		if r >= strayBase+utf8.RuneSelf {
			out = append(out, byte(r-strayBase))
		} else {
			out = append(out, path[:size]...)
		}
		path = path[size:]
	}
	return string(out)
}
