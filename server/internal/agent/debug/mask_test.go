package debug

import (
	"context"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

const stored = "correct horse battery"

func testMask() mask { return maskOf(stored) }

// tokens are made-up credentials. The part of each text that must be hidden is in braces.
var tokens = []string{
	"{" + stored + "}", "{sk-ant-" + strings.Repeat("ab12", 6) + "}", "{AKIA" + strings.Repeat("AB12", 4) + "}",
	"{eyJhbGciOiJub25lIn0.e30000000.c2ln}",
	"Bearer {abcdefabcdefabcdef}", "postgres://me:{hunter2}@db/app", `'password': '{two words}'`, "API_KEY={0123456789abcdef}",
	"-----BEGIN PRIVATE KEY-----{\nMIIE\n}-----END", "{q7Rk2Xv9Lm4Tz8Wc1Nb6Hy3Jd5Fg0PsA}",
}

func TestNoCutOfATextShowsAnyOfASecret(t *testing.T) {
	m := testMask()
	rapid.Check(t, func(t *rapid.T) {
		lead, rest, _ := strings.Cut(rapid.SampledFrom(tokens).Draw(t, "token"), "{")
		hidden, tail, _ := strings.Cut(rest, "}")
		lead = strings.Repeat("é ", rapid.IntRange(0, 4000).Draw(t, "before")) + lead
		output := driver.Tail{Limit: maxOutput}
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

func TestASecretIsMaskedAsDebuggersShowIt(t *testing.T) {
	m := maskOf(stored, `it's "a" <b>\c`)
	for _, c := range []struct{ name, text string }{
		{"(password)", `"{hunter2}"`}, {"user", `main.User «Password: *"{hunter2}"»`},
		{"m", `["password": interface «»(string) "{hunter2}"]`},
		{"go", `"{it's \"a\" <b>\\c}"`}, {"python", `'{it\'s "a" <b>\\c}'`},
		{"go", `"{correct horse}...+8 more"`}, {"node", `"{correct ho}…{e battery}"`},
	} {
		parts := strings.FieldsFunc(c.text, func(r rune) bool { return r == '{' || r == '}' })
		braces := strings.NewReplacer("«", "{", "»", "}")
		text := braces.Replace(strings.Join(parts, ""))
		for i := 1; i < len(parts); i += 2 {
			parts[i] = strings.Repeat("*", len(parts[i]))
		}
		if got, _, _ := m.value(c.name, text, 0, pageBytes); got != braces.Replace(strings.Join(parts, "")) {
			t.Errorf("%s became %s", text, got)
		}
	}
	parts := func(context.Context, int, int) ([]driver.Value, error) { return nil, nil }
	password, rules := driver.Value{Name: "dbPassword", Children: parts}, driver.Value{Name: "passwordRules", Children: parts}
	if !m.hidesChildren(password) || m.hidesChildren(rules) {
		t.Error("only a password's parts are to be hidden")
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
