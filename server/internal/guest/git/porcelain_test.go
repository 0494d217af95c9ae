//go:build linux

package git

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

func parse(data []byte, piece int) (status protocol.GitStatus, changes []change, err error) {
	parser := porcelain{status: &status, each: func(c change) { changes = append(changes, c) }}
	for part := range slices.Chunk(data, piece) {
		parser.write(part)
	}
	return status, changes, parser.end()
}

func TestAnyNamesAreReadBackInPiecesOfAnySize(t *testing.T) {
	name := rapid.OneOf(rapid.StringMatching(`[^\x00/]{1,12}`), rapid.SampledFrom([]string{"? x", "# branch.head x", " a  b ", "\xff\n"}))
	rapid.Check(t, func(t *rapid.T) {
		text := "# branch.head main\x00# branch.ab +2 -30\x00# later thing\x00"
		var want, got []string
		records := rapid.SliceOf(rapid.IntRange(0, 3)).Draw(t, "records")
		for _, record := range records {
			path, from := name.Draw(t, "path"), name.Draw(t, "from")
			switch record {
			case 0:
				text += "? " + path + "\x00"
				want = append(want, "2 untracked "+path+"<")
			case 1:
				text += "1 AD N... 000000 100644 000000 00 ab " + path + "\x00"
				want = append(want, "1 added "+path+"<", "2 deleted "+path+"<")
			case 2:
				text += "2 RM N... 100644 100644 100644 ab ab R100 " + path + "\x00" + from + "\x00"
				want = append(want, "1 renamed "+path+"<"+from, "2 modified "+path+"<")
			case 3:
				text += "u UU N... 100644 100644 100644 100644 ab cd ef " + path + "\x00"
				want = append(want, "0 conflict "+path+"<")
			}
		}
		status, changes, err := parse([]byte(text), rapid.IntRange(1, 200).Draw(t, "piece"))
		for _, c := range changes {
			got = append(got, fmt.Sprintf("%d %s %s<%s", c.area, c.Kind, c.Path, c.From))
		}
		wantStatus := protocol.GitStatus{Branch: "main", Ahead: 2, Behind: 30, Files: len(records)}
		if err != nil || !slices.Equal(got, want) || !reflect.DeepEqual(status, wantStatus) {
			t.Fatalf("got %q, %+v, %v\nwant %q", got, status, err, want)
		}
	})
}

func TestWhatIsNotAStatusIsAnError(t *testing.T) {
	for _, text := range []string{
		"? a", "\x00", "? \x00", "x y\x00", "1 M. N...\x00", "1 Z. N... 1 1 1 a a p\x00", "2 R. N... 1 1 1 a a R1 p\x00",
		"? " + strings.Repeat("a", maxRecord) + "\x00",
	} {
		if _, _, err := parse([]byte(text), 1000); err == nil {
			t.Errorf("%.40q passed", text)
		}
	}
}

func FuzzPorcelain(f *testing.F) {
	f.Add([]byte("# branch.oid (initial)\x00# branch.ab +1 -2\x001 MM S.M. 1 1 1 a b c d\x00? e/\x00"))
	f.Add([]byte("2 .R N... 1 1 1 a a R100 new\x00old\x00u AA N... 1 1 1 1 a b c d\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, whole, err := parse(data, len(data)+1)
		_, bytewise, otherErr := parse(data, 1)
		if !slices.Equal(whole, bytewise) || (err == nil) != (otherErr == nil) {
			t.Fatalf("%+v, %v\n%+v, %v", whole, err, bytewise, otherErr)
		}
		for _, c := range whole {
			if c.Path == "" || c.Kind == "" || strings.Contains(c.Path+c.From, "\x00") {
				t.Fatalf("got %+v", c)
			}
		}
	})
}
