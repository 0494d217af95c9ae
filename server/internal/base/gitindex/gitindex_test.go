package gitindex

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func init() { seeded.Checks(15) }

func TestAnIndexIsReadAsGitListsIt(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "ab", "src", "日本", "a b", strings.Repeat("n", 200)})
	paths := rapid.Map(rapid.SliceOfN(names, 1, 3), func(names []string) string { return strings.Join(names, "/") + ".c" })
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		if err != nil {
			t.Fatal(err)
		}
		format := rapid.SampledFrom([]string{"sha1", "sha256"}).Draw(t, "format")
		version := rapid.SampledFrom([]string{"2", "3", "4"}).Draw(t, "version")
		git := exec.Command("sh", append([]string{"-ec", `git init -q --object-format=$0; version=$1; shift
			for f; do mkdir -p "$(dirname "$f")"; touch "$f"; done; git add -N "$1"; shift; git add -- "$@"
			git update-index --index-version $version; git ls-files -sz`, format, version},
			rapid.SliceOfN(paths, 2, 8).Draw(t, "paths")...)...)
		git.Dir, git.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		listed, err := git.Output()
		index, readErr := os.ReadFile(filepath.Join(dir, ".git/index"))
		config, _ := os.ReadFile(filepath.Join(dir, ".git/config"))
		var got []string
		for e := range Entries(bytes.NewReader(index), HashSize(config)) {
			got = append(got, fmt.Sprintf("%o %x %d\t%s", e.Mode, e.ID, e.Stage, e.Path))
		}
		if err != nil || readErr != nil || strings.Join(got, "\x00")+"\x00" != string(listed) {
			t.Errorf("got %q, want %q: %v, %v", got, listed, err, readErr)
		}
	})
}

func FuzzEntries(f *testing.F) {
	for _, version := range []string{"\x02", "\x04"} {
		f.Add([]byte("DIRC\x00\x00\x00" + version + "\x00\x00\x00\x02" + strings.Repeat(strings.Repeat("\x00", 63)+"a\x00", 2)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries := slices.Collect(Entries(bytes.NewReader(data), 20))
		if len(entries)*statSize > len(data) || slices.ContainsFunc(entries, func(e Entry) bool { return len(e.Path) > maxIndexPath }) {
			t.Errorf("%d bytes gave %v", len(data), entries)
		}
	})
}
