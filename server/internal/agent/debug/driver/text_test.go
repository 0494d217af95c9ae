package driver

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func TestOutputReadsTheSameHoweverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 6
		pieces := rapid.SliceOf(rapid.StringOf(rapid.RuneFrom([]rune("ab\n")))).Draw(t, "pieces")
		var lines []string
		tail, take := Tail{Limit: limit}, SplitLines(limit, func(line []byte) { lines = append(lines, string(line)) })
		for _, piece := range pieces {
			tail.Add([]byte(piece))
			take([]byte(piece))
		}
		all := strings.Join(pieces, "")
		want := strings.Split(all, "\n")
		want = slices.DeleteFunc(want[:len(want)-1], func(line string) bool { return len(line) >= limit })
		if tail.String() != all[max(0, len(all)-limit):] || !slices.Equal(lines, want) {
			t.Fatalf("got %q and %q", tail.String(), lines)
		}
	})
}
