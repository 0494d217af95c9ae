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

// minEncoded is the length under which a part of an encoded secret would also
// match innocent text.
const minEncoded = 8

// Mask blots out secrets, as they are or in a common encoding. It keeps lengths.
type Mask struct{ forms [][]byte }

// Add masks one more secret.
func (m *Mask) Add(secret string) {
	quoted, _ := json.Marshal(secret) // A string always can be.
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), html.EscapeString(secret), inJSON, strings.ReplaceAll(inJSON, "/", `\/`)}
	// Within other base64, as in Basic authentication, it has one of three alignments.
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

// blot writes stars over dst wherever src has a secret. It returns where the end
// of src starts to be what may yet become one.
func (m *Mask) blot(dst, src []byte) (safe int) {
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
	masked := []byte(text)
	m.blot(masked, []byte(text))
	return string(masked)
}

// Within reports whether a text holds a secret in any letter case, as a header's name may.
func (m *Mask) Within(text string) bool {
	lower := bytes.ToLower([]byte(text))
	return slices.ContainsFunc(m.forms, func(form []byte) bool {
		return len(form) >= minEncoded && len(form) <= len(lower) && bytes.Contains(lower, bytes.ToLower(form))
	})
}

// Reader masks a stream. It holds back only bytes that begin a secret, until the
// next show whether they are one.
func (m *Mask) Reader(r io.Reader) io.Reader { return &masked{mask: m, r: r} }

type masked struct {
	mask *Mask
	r    io.Reader
	// raw is what is held, and out the same as it will be given.
	raw, out []byte
	// given of those bytes have gone, and up to safe may go.
	given, safe int
	err         error
}

func (s *masked) Read(p []byte) (int, error) {
	for s.given == s.safe && s.err == nil && len(p) > 0 {
		s.raw, s.out = slices.Delete(s.raw, 0, s.safe), slices.Delete(s.out, 0, s.safe)
		var n int
		n, s.err = s.r.Read(p)
		s.raw, s.out = append(s.raw, p[:n]...), append(s.out, p[:n]...)
		// After a break, what is held may be most of a secret.
		if s.given, s.safe = 0, s.mask.blot(s.out, s.raw); s.err == io.EOF { //nolint:errorlint // A reader never wraps it.
			s.safe = len(s.out)
		}
	}
	n := copy(p, s.out[s.given:s.safe])
	if s.given += n; s.given < s.safe {
		return n, nil
	}
	return n, s.err
}
