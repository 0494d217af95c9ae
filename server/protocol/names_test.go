package protocol

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func survivesTheWire(raw string) bool {
	wire := EncodePath(raw)
	return utf8.ValidString(wire) && DecodePath(wire) == raw
}

func TestAnyNameSurvivesTheWire(t *testing.T) {
	pieces := rapid.SliceOf(rapid.SampledFrom([]string{"a", "/", "é", "\xc3", "\xa9", "\xff", "\uFFFD", "\U0010FF2F", "\U0010FFC3"}))
	rapid.Check(t, func(t *rapid.T) {
		if raw := strings.Join(pieces.Draw(t, "pieces"), ""); !survivesTheWire(raw) {
			t.Fatalf("%q became %q", raw, EncodePath(raw))
		}
	})
}

func FuzzPaths(f *testing.F) {
	f.Add("a\xff/\U0010FF2F\U0010FF00")
	f.Fuzz(func(t *testing.T, text string) {
		if !survivesTheWire(text) {
			t.Errorf("it became %q", EncodePath(text))
		}
		for _, hidden := range []string{"/", ".", "\x00"} {
			if strings.Count(DecodePath(text), hidden) != strings.Count(text, hidden) {
				t.Errorf("it hides %q", hidden)
			}
		}
	})
}
