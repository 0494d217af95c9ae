package secret

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"io"
	"net/url"
	"slices"
	"strings"
)

// minEncoded is the shortest encoded form that is masked. A shorter form would also match unrelated text.
const minEncoded = 8

// Mask replaces secrets with asterisks, both in plain form and in common encodings. The text keeps its length.
type Mask struct{ forms [][]byte }

// Add masks one more secret.
func (m *Mask) Add(secret string) {
	quoted, _ := json.Marshal(secret) // Marshalling a string cannot fail.
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret), html.EscapeString(secret), inJSON, strings.ReplaceAll(inJSON, "/", `\/`),
	}
	// Inside longer base64 text, as in Basic authentication, a secret has one of three alignments.
	for shift := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString(append(make([]byte, shift), secret...))
			if from, to := (8*shift+5)/6, 8*(shift+len(secret))/6; to-from >= minEncoded {
				forms = append(forms, encoded[from:to])
			}
		}
	}
	slices.Sort(forms)
	for _, form := range slices.Compact(forms) {
		m.forms = append(m.forms, []byte(form))
	}
}

// overwrite writes asterisks into dst wherever src has a secret. It returns the length of the part of src that is
// safe to release: the rest could be the start of a secret.
func (m *Mask) overwrite(dst, src []byte) (safe int) {
	safe = len(src)
	for _, form := range m.forms {
		for from := 0; ; from++ {
			at := bytes.Index(src[from:], form)
			if at < 0 {
				break
			}
			from += at
			for i := range form {
				dst[from+i] = '*'
			}
		}
		for start := max(len(src)-len(form)+1, 0); start < safe; start++ {
			if bytes.HasPrefix(form, src[start:]) {
				safe = start
			}
		}
	}
	return safe
}

// String masks a whole text.
func (m *Mask) String(text string) string {
	out := []byte(text)
	m.overwrite(out, []byte(text))
	return string(out)
}

// FoundIn reports whether a text holds a secret in any letter case, as a header's name may.
func (m *Mask) FoundIn(text string) bool {
	lower := bytes.ToLower([]byte(text))
	return slices.ContainsFunc(m.forms, func(form []byte) bool {
		return len(form) >= minEncoded && len(form) <= len(lower) && bytes.Contains(lower, bytes.ToLower(form))
	})
}

// Reader masks a stream. It holds back only bytes that could be the start of a secret, until later bytes decide
// that.
func (m *Mask) Reader(r io.Reader) io.Reader { return &maskingReader{mask: m, r: r} }

type maskingReader struct {
	mask *Mask
	r    io.Reader
	// raw is the buffered input, and out is the same bytes after masking.
	raw, out []byte
	// out[:returned] has been returned to the caller, and out[:safe] may be.
	returned, safe int
	err            error
}

func (s *maskingReader) Read(p []byte) (int, error) {
	for s.returned == s.safe && s.err == nil && len(p) > 0 {
		s.raw, s.out = slices.Delete(s.raw, 0, s.safe), slices.Delete(s.out, 0, s.safe)
		var n int
		n, s.err = s.r.Read(p)
		s.raw, s.out = append(s.raw, p[:n]...), append(s.out, p[:n]...)
		s.returned, s.safe = 0, s.mask.overwrite(s.out, s.raw)
		// Only a clean end releases the held bytes. After an error they may be most of a secret.
		if s.err == io.EOF { //nolint:errorlint // A reader never wraps it.
			s.safe = len(s.out)
		}
	}
	n := copy(p, s.out[s.returned:s.safe])
	s.returned += n
	if s.returned < s.safe {
		return n, nil
	}
	return n, s.err
}
