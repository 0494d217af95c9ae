//go:build linux

package process

import (
	"fmt"
	"testing"
)

func FuzzParseStat(f *testing.F) {
	for _, name := range []string{"", "bash", "npm run dev", ") Z 1 1 1 (", "a\nb", "\xff("} {
		f.Add(name, 7, 9)
	}
	f.Fuzz(func(t *testing.T, name string, parent, session int) {
		parseStat(name)
		got, ok := parseStat(fmt.Sprintf("12 (%s) S %d 12 %d 34816 12 4194560 1 2 3 4 5 6 7 8 20 0 1 0 987 4096\n", name, parent, session))
		if want := (Stat{name, "S", parent, session, 4194560, 987}); !ok || got != want {
			t.Errorf("got %+v and %v, want %+v", got, ok, want)
		}
	})
}
