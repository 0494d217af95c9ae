package sourcemap

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

var reader = Reader{Decode: json.Unmarshal, Resolve: path.Clean, MaxSize: 1000}

func vlq(values ...int32) (text string) {
	for _, v := range values {
		n := int64(v) * 2
		if v < 0 {
			n = 1 - n
		}
		for ; n >= 32; n >>= 5 {
			text += string(digits[32|n&31])
		}
		text += string(digits[n])
	}
	return text
}

func TestEveryPlaceOfAMapIsFoundBothWays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var mappings strings.Builder
		var at, last Position
		places := map[Position]Position{}
		for _, line := range rapid.SliceOfNDistinct(rapid.Int32Min(0), 1, 50, rapid.ID).Draw(t, "lines") {
			if rapid.Bool().Draw(t, "breaks") {
				at = Position{Line: at.Line + 1}
				mappings.WriteString(";")
			}
			by, original := rapid.Int32Range(1, 1<<20).Draw(t, "by"), Position{line, rapid.Int32Min(0).Draw(t, "column")}
			mappings.WriteString(vlq(by, 0, original.Line-last.Line, original.Column-last.Column) + ",")
			at.Column += by
			places[at], last = original, original
		}
		m, err := reader.Parse(fmt.Appendf(nil, `{"version":3,"sourceRoot":"src/","sources":["a.ts"],"mappings":%q}`, mappings.String()))
		if err != nil {
			t.Fatal(err)
		}
		for generated, original := range places {
			source, back, _ := m.Original(generated)
			forth, _ := m.Generated("src/a.ts", Position{Line: original.Line})
			if source != "src/a.ts" || back != original || forth != generated {
				t.Fatalf("%v and %v gave %s %v and %v", generated, original, source, back, forth)
			}
		}
	})
}

const sectioned = "\uFEFF)]}'\r\n" +
	`{"version":3,"sections":[{"offset":{"line":5,"column":2},"map":{"version":3,"sources":["b.ts"],"mappings":"AAEA,E"}}]}`

func TestSectionsAndMadeUpCode(t *testing.T) {
	m, err := reader.Parse([]byte(sectioned))
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(m.Original(Position{5, 3})) + fmt.Sprint(m.Original(Position{5, 4})); got != "b.ts{2 0} true{0 0} false" {
		t.Errorf("got %s", got)
	}
}

func TestABadMapIsRefused(t *testing.T) {
	for mappings, want := range map[string]error{
		"AA": errMalformed, "ACAA": errMalformed, "AADA": errMalformed, "g": errMalformed, "!": errMalformed, "gggggggggB": errMalformed,
		strings.Repeat("AAAA,", 1001): ErrTooLarge,
	} {
		if _, err := reader.Parse(fmt.Appendf(nil, `{"version":3,"sources":["a"],"mappings":%q}`, mappings)); !errors.Is(err, want) {
			t.Errorf("%.20s: got %v", mappings, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sectioned), int32(5), int32(2))
	f.Add([]byte(`{"version":3,"sources":["a","b"],"mappings":"AAAA;CCCC,E"}`), int32(1), int32(1))
	f.Fuzz(func(t *testing.T, data []byte, line, column int32) {
		m, err := reader.Parse(data)
		if err != nil {
			return
		}
		source, original, found := m.Original(Position{line, column})
		if _, back := m.Generated(source, original); m.Size() > reader.MaxSize || found && !back {
			t.Errorf("%s %v leads nowhere, in a map of %d", source, original, m.Size())
		}
	})
}
