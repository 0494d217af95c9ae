package debug

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/secret"
	_ "github.com/carrel-dev/carrel/server/internal/seeded"
)

const stored = "correct horse battery"

func testMask() mask {
	m := mask{known: &secret.Mask{}}
	m.known.Add(stored)
	return m
}

// tokens are made up. Each is a text, with what must be hidden of it in braces.
var tokens = []string{
	"{" + stored + "}", "{sk-ant-" + strings.Repeat("ab12", 6) + "}", "{AKIA" + strings.Repeat("AB12", 4) + "}", "{eyJhbGciOiJub25lIn0.e30000000.c2ln}",
	"Bearer {abcdefabcdefabcdef}", "postgres://me:{hunter2}@db/app", `'password': '{two words}'`, "API_KEY={0123456789abcdef}",
	"-----BEGIN PRIVATE KEY-----{\nMIIE\n}-----END", "{q7Rk2Xv9Lm4Tz8Wc1Nb6Hy3Jd5Fg0PsA}",
}

func TestNoCutOfATextShowsAnyOfASecret(t *testing.T) {
	m := testMask()
	rapid.Check(t, func(t *rapid.T) {
		lead, rest, _ := strings.Cut(rapid.SampledFrom(tokens).Draw(t, "token"), "{")
		hidden, tail, _ := strings.Cut(rest, "}")
		lead = strings.Repeat("é ", rapid.IntRange(0, 4000).Draw(t, "before")) + lead
		output := driver.Tail{Limit: keptOutput}
		output.Add([]byte(lead + hidden + tail))
		cut := len(lead) + rapid.IntRange(-3, len(hidden)).Draw(t, "cut")
		first, _, end := m.output(&output, 0, max(cut, 0))
		second, _, _ := m.output(&output, end, pageBytes)
		if want := lead + strings.Repeat("*", len(hidden)) + tail; first+second != want {
			t.Fatalf("got %q", strings.TrimLeft(first+"|"+second, "é "))
		}
	})
}

func TestOrdinaryValuesAreNotMasked(t *testing.T) {
	for _, text := range []string{
		"3f2a9c1b7d4e5f60718293a4b5c6d7e8f9012345", "123e4567-e89b-12d3-a456-426614174000", "AbstractSingletonProxyFactoryBean2Impl",
		"token: 5", `token = "identifier"`, "https://example.com:8080/a@b", "risk-assessment-for-the-new-quarter",
	} {
		if got := testMask().text(text); got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
	if got := (mask{}).text(stored); got != stored {
		t.Errorf("with masking off, got %s", got)
	}
}

func FuzzMask(f *testing.F) {
	for i, text := range tokens {
		f.Add("password", text, uint16(i), uint16(9))
	}
	m := testMask()
	f.Fuzz(func(t *testing.T, name, text string, from, size uint16) {
		if part, start, end := m.value(name, text, int(from), int(size)); len(part) != end-start || strings.Contains(part, stored) {
			t.Errorf("got %q for %d to %d", part, start, end)
		}
	})
}
