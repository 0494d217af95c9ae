package screen

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// pattern draws one of the space-separated forms. In a form, ^ is ESC, _ is a
// space, {N} is a small number or none, and {B} is the value of a byte.
func pattern(forms string) *rapid.Generator[string] {
	choices := strings.Split(forms, " ")
	return rapid.Custom(func(t *rapid.T) string {
		var b strings.Builder
		form := rapid.SampledFrom(choices).Draw(t, "form")
		for form != "" {
			switch {
			case strings.HasPrefix(form, "{N}"):
				if n := rapid.IntRange(-1, 12).Draw(t, "n"); n >= 0 {
					fmt.Fprint(&b, n)
				}
				form = form[3:]
			case strings.HasPrefix(form, "{B}"):
				fmt.Fprint(&b, rapid.IntRange(0, 255).Draw(t, "b"))
				form = form[3:]
			default:
				b.WriteString(shorthand.Replace(form[:1]))
				form = form[1:]
			}
		}
		return b.String()
	})
}

var shorthand = strings.NewReplacer("^", "\x1b", "_", " ")

var (
	narrowText = pattern("a bc lqk_x #[]{|} hello_world the_quick_brown_fox_jumps_over é ─ e\u0301")
	wideText   = pattern("世 世界 😀 a世b界c 日本語のテキスト")
	markedText = pattern("\u0301 a\u0308\u0323 世\u0301 👩\u200d💻 \u200b ❤\ufe0f")
	newlines   = pattern("\r\n \r\n\r\n \n \r \b \t ^D ^E ^M \v \u0084 \u0085")
	movement   = pattern("^[{N}A ^[{N}B ^[{N}C ^[{N}D ^[{N}E ^[{N}F ^[{N}G ^[{N};{N}H ^[{N};{N}f ^[{N}d ^[{N}e " +
		"^[{N}a ^[{N}` ^[{N}I ^[{N}Z ^[99C ^[99B ^7 ^8 ^[s ^[u \u009b{N}A ^[{N}\r;{N}H")
	editing = pattern("^[K ^[1K ^[2K ^[J ^[2J ^[3J^7 ^[{N}@ ^[{N}P ^[{N}X ^[{N}L ^[{N}M ^[{N}S ^[{N}T ^[{N}b " +
		"^[{N}_@ ^[{N}_A ^[{N}'} ^[{N}'~ ^[?K ^[?1K ^[?J ^[?2J ^[H^[{N}C^[1K \r^[1J")
	graphics = pattern("^[m ^[0m ^[{N}m ^[2{N}m ^[3{N}m ^[4{N}m ^[9{N}m ^[10{N}m ^[5{N}m ^[4:{N}m ^[38;5;{B}m ^[48;5;{B}m " +
		"^[38;2;{B};{B};{B}m ^[48:2::{B}:{B}:{B}m ^[4;58;5;{B}m ^[58:2::{B}:{B}:{B}m ^[38:5:{B};1m ^[38;{N};{N};{N};{N};{N};{N};{N}m " +
		"^[48;{N}:{N}:{N}:{N};{N}m ^[38;2;{N}:{N};3m ^[{N};{N};{N}m ^[1\"q ^[0\"q " +
		"^]8;;http://a.test/{N}\a ^]8;id={N};http://b.test^\\ ^]8;;\a ^]8;;^\\")
	settings = pattern("^[{N};{N}r ^[r ^[4h ^[4l ^[20h ^[20l ^[?6h ^[?6l ^[?45h ^[?45l ^[?1049h ^[?1049l ^[?47h ^[?1047l " +
		"^[?1048h ^[?1048l ^(0 ^(B ^)0 ^*A ^+K \x0e \x0f ^n ^o ^~ ^%G ^[!p ^c")
	flags = pattern("^[?1h ^[?1l ^= ^> ^[?25l ^[?25h ^[?12h ^[?12l ^[?2004;1004h ^[?2004l ^[?1000;1006h ^[?1002h ^[?1003;2048;1016h " +
		"^[?9h ^[?1000l ^[?1006l ^[?2026h ^[?2026l ^[{N}_q ^]0;title{N}\a ^]2;é{N}^\\ ^]4;{N};#123456\a ^]4;{N};?;{N};rgb:1/2/f\a " +
		"^]10;rgb:12/34/56;?;#abc\a ^]104;{N}\a ^]110\a ^]112\a \a ^]52;c;aGk=\a")
	queries = pattern("^[c ^[>c ^[{N}n ^[6n ^[?6n ^[?{N}$p ^[{N}$p ^[?1049$p ^[?25$p ^P$qr^\\ ^P$qm^\\ ^P$q\"q\u009c ^P$q_q^\\ " +
		"^P$qx^\\ ^]11;?\a ^]52;c;?\a \x05 ^Z ^[18t ^[>q ^[?u ^P+q544e^\\ \u009b6n")
	tabbing  = pattern("\r^[{N}C^H ^[g ^[3g \t")
	wrapping = pattern("^[?7l ^[?7h ^[?7h")
)

func scripts(resizes bool, pieces ...*rapid.Generator[string]) *rapid.Generator[script] {
	size := rapid.Custom(func(t *rapid.T) step {
		return step{Cols: rapid.IntRange(2, 24).Draw(t, "cols"), Rows: rapid.IntRange(1, 8).Draw(t, "rows")}
	})
	var kinds []*rapid.Generator[step]
	for _, piece := range pieces {
		kinds = append(kinds, rapid.Map(piece, text))
	}
	if resizes {
		kinds = append(kinds, size)
	}
	return rapid.Custom(func(t *rapid.T) script {
		first := size.Draw(t, "size")
		// rapid prefers short slices, so a script is a slice of slices.
		sc := script{Cols: first.Cols, Rows: first.Rows}
		for _, steps := range rapid.SliceOfN(rapid.SliceOfN(rapid.OneOf(kinds...), 0, 30), 12, 30).Draw(t, "steps") {
			sc.Steps = append(sc.Steps, steps...)
		}
		return sc
	})
}

// Some features are tested separately, because together they corrupt xterm.js's buffer:
// a resize swaps the marks of different cells, and a wide character is cut in
// half when it is cropped or cannot wrap.
func TestRandomScriptsMatchXterm(t *testing.T) {
	o := getOracle(t)
	for name, generator := range map[string]*rapid.Generator[script]{
		"wide":        scripts(false, narrowText, wideText, markedText, newlines, movement, editing, graphics, settings, queries),
		"modes":       scripts(false, narrowText, wrapping, newlines, movement, editing, settings, flags, tabbing, queries),
		"resize":      scripts(true, narrowText, narrowText, newlines, movement, editing, graphics, settings, queries),
		"resize wide": scripts(true, rapid.Map(wideText, func(s string) string { return s + s + "\r\n" }), graphics),
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			sc := generator.Draw(t, "script")
			o.compare(t, sc, rapid.IntRange(0, len(sc.Steps)).Draw(t, "cut"))
		}))
	}
}

// noise is fragments of sequences and characters, which may join into whole ones.
var noise = rapid.Map(rapid.SliceOfN(rapid.OneOf(
	pattern("^ ^[ ^] ^P ^X ^\\ [ ] \\ ? > ; : $ _ 6 5 1 0 52 11 4 8 n c p q m h t u b J H \a \x18 \x1a \x05 \x7f \x00 \r \n "+
		"\u009b \u009d \u0090 \u009c \u009a \u009f \xc2 \x9b \x9d \xe2\x82 \xac \xf0\x9f \xff \ufeff é 世 \u0301 "+
		"^[6 ^[6n ^P$q ^]11; ^]52;c;"),
	queries, flags,
), 20, 120), func(parts []string) step { return text(strings.Join(parts, "")) })

func TestNoiseMatchesXterm(t *testing.T) {
	o := getOracle(t)
	rapid.Check(t, func(t *rapid.T) {
		// The last bytes end whatever is held back.
		o.compare(t, script{40, 10, []step{{Data: append(noise.Draw(t, "noise").Data, can)}}})
	})
}

func TestNoiseKeepsTheContract(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkContract(t, noise.Draw(t, "noise").Data, rapid.IntRange(1, 9).Draw(t, "chunk"), 7, 3)
	})
}
