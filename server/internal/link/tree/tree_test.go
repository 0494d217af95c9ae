package tree

import (
	"bytes"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func TestAFolderComesBackAsItWasWrittenAndNeverFromAPart(t *testing.T) {
	name := rapid.Map(rapid.SliceOfN(rapid.Byte(), 1, 9), func(b []byte) string { return string(b) }).Filter(ValidName)
	rapid.Check(t, func(t *rapid.T) {
		path := strings.Join(rapid.SliceOfN(name, 0, 3).Draw(t, "path"), "/")
		folder := Folder{Path: path, Mode: rapid.Uint32Max(ModeBits).Draw(t, "mode")}
		for _, name := range slices.Compact(slices.Sorted(slices.Values(rapid.SliceOf(name).Draw(t, "names")))) {
			folder.Entries = append(folder.Entries, rapid.SampledFrom([]Entry{
				{Name: name, Kind: File, Mode: 0o4755, Size: MaxSize, Stamp: 1 << 63, Rank: Output}, {Name: name, Kind: Dir},
				{Name: name, Kind: Symlink, Text: "../" + name}, {Name: name, Kind: Skipped, Text: "large", Stamp: 7, Rank: Ignored},
			}).Draw(t, "entry"))
		}
		data := folder.Append(nil)
		whole, part := NewReader(bytes.NewReader(data)), NewReader(bytes.NewReader(data[:rapid.IntRange(0, len(data)-1).Draw(t, "cut")]))
		if got := whole.Folder(); whole.More() || whole.Err != nil || !reflect.DeepEqual(got, folder) {
			t.Errorf("got %+v, %v", got, whole.Err)
		}
		if part.Folder(); part.Err == nil {
			t.Error("a part was taken for the whole")
		}
	})
}

func FuzzReader(f *testing.F) {
	entries := []Entry{{Name: "c", Kind: File}, {Name: "d", Kind: Symlink, Text: "c"}}
	f.Add(Folder{Path: "a/b", Entries: entries, Digest: "digest"}.Append(nil))
	f.Add(AppendEnding(AppendText(Step{Verb: Write, Name: "a"}.Append(nil), "piece"), Whole))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := NewReader(bytes.NewReader(data))
		folder := r.Folder()
		for _, e := range folder.Entries {
			if path := Join(folder.Path, e.Name); r.Err == nil && (!filepath.IsLocal(path) || filepath.Clean(path) != path) {
				t.Errorf("it took %q", path)
			}
		}
		r = NewReader(bytes.NewReader(data))
		step, size := r.Step(), 0
		if r.Err == nil && step.Verb != Leave && step.Verb != Drop && !ValidName(step.Name) {
			t.Errorf("it took %+v", step)
		}
		r.Content(func(piece []byte) error {
			size += len(piece)
			return nil
		})
		if size > len(data) {
			t.Errorf("%d bytes gave %d", len(data), size)
		}
	})
}
