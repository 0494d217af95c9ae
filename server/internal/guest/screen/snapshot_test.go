package screen

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// screenCases are for a screen of 10 by 4. Each is cut at every "|".
var screenCases = []struct{ name, in string }{
	{"scrollback", "1\r\n2\r\n3\r\n4\r\n5|\r\nwraps over three rows|\r\n7"},
	{"pending wrap", "0123456789|\x1b[31m|x\r\n01234567世|\x1b[m|y"},
	{"pending wrap on an erased line", "0123456789\x1b[2K|x"},
	{"wide character at the edge", "012345678|世界\r\n\x1b[44m012345678世|\x1b[2D|x"},
	{"marks", "e|\u0301|\u0323 世|\u0301\x1b[m|\u0301👩|\u200d💻"},
	{"repeat", "\x1b[4hab\ra|\x1b[3b\x1b(0q|\x1b[12b"},
	{"styles", "\x1b[1;2;3;5;7;8;9;53ma|\x1b[0;4:3;58;2;1;2;3mb|\x1b[59;21;38;5;9;101mc|\x1b[48;2;9;8;7m\x1b[K|d"},
	{"underline colour first", "\x1b[58;5;3m|\x1b[4ma"},
	{"links", "\x1b]8;id=a;http://a.test/x;y\x1b\\a long| link\x1b]8;;\x1b\\|b"},
	{"alternate screen", "1\r\n2\r\n3\r\n4\r\n\x1b[32m$ \x1b[?1049h|\x1b[44m\x1b[2J\x1b[2;2Hx\x1b7|\x1b[?1049l|a\x1b[?47h\x1b8b"},
	{"region and origin", "\x1b[2;3r\x1b[?6h|a\nb\nc|\n\x1b[Hd\x1bM|\x1b[?6l"},
	{"saved cursor", "\x1b[2;3H\x1b[1;7;35m\x1b(0\x1b7\x1b(B\x1b[m|\n\n\n\n\n|\x1b8q"},
	{"charset after DECRC", "\x1b(0\x1b7\x1b(B\x1b8|q|\x0fq"},
	{"shifted charsets", "\x1b)0\x1b*A\x1b+4\x0e|q\x1bn|#\x1bo[]|\x1b[b"},
	{"tabs", "\x1b[3g\x1b[3G\x1bH\x1b[6G\x1bH\r|\ta\tb\tc"},
	{"no autowrap", "\x1b[?7l0123456789|abc|\x1b[?7h|d"},
	{"reverse wrap", "\x1b[?45h0123456789a|\b\b\b|x"},
	{"newline mode", "\x1b[20ha|\nb"},
	{"protected", "a\x1b[1\"qb|c\x1b[0\"qd|\x1b[?2K"},
	{"input modes", "\x1b[?1;1002;1006;1004;2004h\x1b=\x1b[?25l\x1b[5 q|\x1b[!p|\x1b[?25l\x1bc"},
	{"title and colours", "\x1b]0;título\a\x1b]4;1;#102030;200;rgb:a/b/c\a\x1b]11;#fff\a|\x1b]104;1\a"},
	{"bell and clipboard", "\a\x1b]52;c;aGk=\a|a"},
	{"first line wrapped", "0123456789abcdefghijklmnopqrstuvwxyz0123456789\x1b[3J|x"},
	{"erase above", "0123456789abcdefghijklmnopqrstuvwxyz0123456789\x1b[1;10H\x1b[1J|x"},
	{"alignment pattern", "\x1b[4;31m\x1b#8|x"},
}

func TestSnapshots(t *testing.T) {
	o := getOracle(t)
	for _, c := range screenCases {
		t.Run(c.name, func(t *testing.T) {
			sc, s := script{Cols: 10, Rows: 4}, New(10, 4)
			var cuts []int
			for i, part := range strings.Split(c.in, "|") {
				sc.Steps, cuts = append(sc.Steps, text(part)), append(cuts, i)
				apply(s, text(part))
				if !restoresExactly(s) {
					t.Fatalf("part %d would not be compared", i)
				}
			}
			o.compare(t, sc, cuts...)
		})
	}
}

func TestEveryCharset(t *testing.T) {
	o := getOracle(t)
	var ascii []byte
	for b := byte(' '); b < del; b++ {
		ascii = append(ascii, b)
	}
	sc := script{Cols: 100, Rows: 4}
	for final := '0'; final < del; final++ {
		sc.Steps = append(sc.Steps, text(fmt.Sprintf("\x1b(%c%s\r\n", final, ascii)))
	}
	o.compare(t, sc)
}

func TestFullScrollback(t *testing.T) {
	var lines strings.Builder
	for i := range protocol.ScrollbackLines {
		fmt.Fprintf(&lines, "\x1b[3%dm%d%s\r\n", i%8, i, strings.Repeat("世x", i%7))
	}
	getOracle(t).compare(t, script{16, 5, []step{
		text(lines.String()), {Cols: 11, Rows: 3}, text("\x1b7a\r\nb\r\nc\x1b8"), {Cols: 30, Rows: 8}, text("end"),
	}}, 1, 3)
}

// The recordings are of an 80 by 24 terminal. Cuts fall on any byte, and each
// is followed by a resize in the second pass.
func TestRecordings(t *testing.T) {
	o := getOracle(t)
	for _, name := range []string{"bash", "claude", "htop", "less", "vim"} {
		t.Run(name, func(t *testing.T) {
			data := recording(t, name)
			random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // a fixed seed is the point
			sc, resized := script{Cols: 80, Rows: 24}, script{Cols: 80, Rows: 24}
			var cuts []int
			for part := range slices.Chunk(data, len(data)/12+random.IntN(50)) {
				cuts = append(cuts, len(sc.Steps))
				sc.Steps = append(sc.Steps, step{Data: part})
				resized.Steps = append(resized.Steps, step{Data: part}, step{Cols: 50 + random.IntN(60), Rows: 15 + random.IntN(20)})
			}
			o.compare(t, sc, cuts...)
			o.compare(t, resized, 4, 11, 18)
		})
	}
}

func recording(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Clean("testdata/" + name + ".rec"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestWidthsMatchTheAddon(t *testing.T) {
	widths := getOracle(t).run(t, script{}).Widths
	if len(widths) != 0x110000 {
		t.Fatalf("got %d widths", len(widths))
	}
	for r := range rune(0x110000) {
		if got := runeWidth(r); got != int(widths[r]) {
			t.Fatalf("U+%04X has width %d, want %d: run go generate", r, got, widths[r])
		}
	}
}
