package fuzzy

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func best(text string, limit int, paths ...string) ([]string, bool) {
	query, ok := Parse(text)
	if !ok {
		return nil, false
	}
	ranking := query.Rank(limit)
	for _, path := range paths {
		ranking.Add(path)
	}
	return ranking.Best()
}

func TestThePathThatWasMeantComesFirst(t *testing.T) {
	paths := []string{
		"app/tests/setup.py", "src/app.ts", "src/application.ts", "src/ui/FileTree.tsx", "src/filter.ts", "docs/Ünïcode.md", "lib/app.ts",
	}
	for query, want := range map[string]string{
		"app": "lib/app.ts", "app src": "src/app.ts", "FT": "src/ui/FileTree.tsx", `src\app`: "src/app.ts",
		"ün": "docs/Ünïcode.md", "./src/filt": "src/filter.ts",
	} {
		if got, _ := best(query, 3, paths...); len(got) == 0 || got[0] != want {
			t.Errorf("%q found %q, want %s first", query, got, want)
		}
	}
	if got, _ := best("ppa.md", 3, paths...); len(got) > 0 {
		t.Errorf("letters out of order found %q", got)
	}
}

func TestALimitKeepsTheStartOfTheWholeRanking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		paths := rapid.SliceOfDistinct(rapid.StringMatching(`[abB/._]{1,8}`), rapid.ID).Draw(t, "paths")
		query := rapid.StringMatching(`[ab ]{0,3}`).Draw(t, "query")
		all, _ := best(query, len(paths)+1, paths...)
		few, more := best(query, 3, rapid.Permutation(paths).Draw(t, "order")...)
		if !slices.Equal(few, all[:min(3, len(all))]) || more != (len(all) > 3) {
			t.Fatalf("got %q (more: %v) of %q", few, more, all)
		}
	})
}

func FuzzAPathFindsItself(f *testing.F) {
	f.Add("src/İ ß\xff.ts")
	f.Fuzz(func(t *testing.T, path string) {
		if got, _ := best(path, 1, path); len(got) != 1 && len(path) <= MaxQuery {
			t.Errorf("got %q", got)
		}
		if _, ok := Parse(path + strings.Repeat("a", MaxQuery+1)); ok {
			t.Error("a query over the limit was taken")
		}
	})
}
