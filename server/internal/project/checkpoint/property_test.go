//go:build linux

package checkpoint

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

var (
	names    = rapid.SampledFrom([]string{"a", "b", "A", ".git", ".env", "a b\n", "-x", "caf\xe9", "日本", strings.Repeat("n", 255)})
	paths    = rapid.Map(rapid.SliceOfN(names, 1, 3), func(names []string) string { return strings.Join(names, "/") })
	contents = rapid.SampledFrom([]string{
		"", "x", "y", "line\r\n\x00", noise(1, 70_000), strings.Repeat("z", chunkSize), strings.Repeat("z", chunkSize+1),
	})
	// The test itself must be able to read them, whoever runs it.
	modes = rapid.SampledFrom([]fs.FileMode{0o700, 0o755, 0o777, 0o750 | fs.ModeSetgid, 0o777 | fs.ModeSticky})
)

// mutate makes one random change at a random path. It replaces any file or symlink among the path's parents by a folder.
func (f *fixture) mutate(t *rapid.T) {
	name, at := paths.Draw(t, "path"), f.dir
	for folder := range strings.SplitSeq(filepath.Dir(name), "/") {
		at = filepath.Join(at, folder)
		if info, err := os.Lstat(at); err != nil || !info.IsDir() {
			_ = os.Remove(at)
			testenv.Check(f.t, os.Mkdir(at, 0o755))
		}
	}
	path := f.path(name)
	info, err := os.Lstat(path)
	switch kind := rapid.SampledFrom([]string{"file", "file", "edit", "folder", "link", "mode", "none"}).Draw(t, "kind"); {
	case kind == "edit" && err == nil && info.Mode().IsRegular():
		// Neither its size nor its time of modification shows this.
		testenv.Check(f.t, os.WriteFile(path, bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, int(info.Size())), 0))
		testenv.Check(f.t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	case kind == "mode" && err == nil && info.Mode().Type() != fs.ModeSymlink:
		testenv.Check(f.t, os.Chmod(path, modes.Draw(t, "mode")))
	default:
		f.remove(name)
		if kind == "folder" {
			testenv.Check(f.t, os.Mkdir(path, 0o755))
		} else if kind == "link" {
			testenv.Check(f.t, os.Symlink(rapid.SampledFrom([]string{"a", "..", "../b", "/nowhere", "caf\xe9"}).Draw(t, "target"), path))
		} else if kind != "none" {
			f.write(name, contents.Draw(t, "content"))
		}
	}
}

// Each case continues from the tree, the checkpoints and the stamps that the last case left.
func TestARestoreGivesBackAnyTree(t *testing.T) {
	f := newFixture(t)
	states := map[string]map[string]string{}
	var ids []string
	keep := func(id string, state map[string]string) { ids, states[id] = append(ids, id), state }
	rapid.Check(t, func(t *rapid.T) {
		for range 2 {
			for range rapid.IntRange(1, 8).Draw(t, "changes") {
				f.mutate(t)
			}
			keep(f.take().ID, f.state())
		}
		f.mutate(t)
		before, id := f.state(), ids[len(ids)-1-rapid.IntRange(0, 20).Draw(t, "age")%len(ids)]
		want := states[id]
		var chosen []string
		if all := slices.Sorted(maps.Keys(want))[1:]; len(all) > 0 && rapid.Bool().Draw(t, "part") {
			path := all[rapid.IntRange(0, 99).Draw(t, "which")%len(all)]
			chosen, want = []string{protocol.EncodePath(path[1:])}, withPart(before, want, path)
		}
		restored := f.restore(id, chosen...)
		if wrong := differences(f.state(), want); len(wrong)+len(restored.SetAside)+len(restored.Skipped) > 0 {
			t.Fatalf("%+v, of %q:\n%s", restored, chosen, strings.Join(wrong, "\n"))
		}
		keep(restored.Undo, before)
		if len(ids) > 3 && rapid.Bool().Draw(t, "remove") {
			testenv.Check(f.t, f.Remove(f.t.Context(), f.by, ids[1]))
			ids = slices.Delete(ids, 1, 2)
		}
	})
}

// withPart returns the state now, with everything at and under a path as it was then, and with the folders that lead there.
func withPart(now, then map[string]string, path string) map[string]string {
	want := maps.Clone(now)
	maps.DeleteFunc(want, func(other, _ string) bool { return strings.HasPrefix(other+"/", path+"/") })
	for other, state := range then {
		if strings.HasPrefix(other+"/", path+"/") || strings.HasPrefix(path, other+"/") && !strings.HasPrefix(want[other], "d") {
			want[other] = state
		}
	}
	return want
}

func FuzzDecodeNode(f *testing.F) {
	hash := strings.Repeat("h", 32)
	f.Add(node{0o755, []entry{
		{name: "a", kind: tree.File, mode: 0o644, ref: hash, totals: totals{bytes: 3}},
		{name: "b", kind: tree.Dir, ref: hash, totals: totals{1, 2, 3, 4, 5}},
		{name: "c", kind: tree.Symlink, ref: "a"}, {name: "d", kind: tree.Skipped, ref: "large"},
	}}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		n, err := decodeNode(data)
		if err != nil {
			return
		}
		if again, err := decodeNode(n.encode()); err != nil || !reflect.DeepEqual(again, n) {
			t.Errorf("%+v came back as %+v, %v", n, again, err)
		}
		for _, e := range n.entries {
			if !filepath.IsLocal(e.name) || strings.Contains(e.name, "/") {
				t.Errorf("it took the name %q", e.name)
			}
		}
	})
}
