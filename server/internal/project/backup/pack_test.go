package backup

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

func init() { seeded.Checks(40) }

// hooked is an archive that calls a function before each write.
type hooked struct {
	bytes.Buffer
	before func(data []byte)
}

func (h *hooked) Write(data []byte) (int, error) {
	if h.before != nil {
		h.before(data)
	}
	return h.Buffer.Write(data)
}

// copyTree packs a folder and unpacks it, and returns where to.
func copyTree(t *testing.T, dir string, before func([]byte)) (string, Summary) {
	archive := &hooked{before: before}
	w := &writer{ctx: t.Context(), tar: tar.NewWriter(archive)}
	check(w.manifest(manifest{Version: version}))
	check(w.tree(dir, top))
	check(w.tar.Close())
	s := newStage(t)
	check(s.unpack(t.Context(), bytes.NewReader(zip(archive.Bytes()))))
	return filepath.Join(s.dir("projects"), projectID), w.Summary
}

func newStage(t testing.TB) *stage {
	s := &stage{dataDir: filepath.Join(scratch(t), "data"), name: "stage"}
	check(must(s.lock(os.Getuid())).Close())
	check(s.prepare())
	return s
}

// onceAt runs change when the header of a name is being written.
func onceAt(name string, change func()) func([]byte) {
	return func(data []byte) {
		if change != nil && bytes.HasPrefix(data, []byte(top+"/"+name+"\x00")) {
			change()
			change = nil
		}
	}
}

func TestAnyTreeComesBackAsItWas(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "-", "...", " ", "odd\xff\nname", `back\slash`, "é", strings.Repeat("long", 40)})
	rapid.Check(t, func(r *rapid.T) {
		dir := scratch(t)
		folders, files := []string{dir}, []string{}
		for i := range rapid.IntRange(0, 25).Draw(r, "entries") {
			name := filepath.Join(rapid.SampledFrom(folders).Draw(r, "folder"), names.Draw(r, "name"))
			if _, err := os.Lstat(name); err == nil {
				continue
			}
			switch kind := rapid.IntRange(0, 3).Draw(r, "kind"); {
			case kind == 0 && len(name) < 700:
				check(os.Mkdir(name, 0o700))
				folders = append(folders, name)
			case kind == 1:
				check(os.Symlink(rapid.SampledFrom([]string{".", "..", "a", dir, "../../nowhere"}).Draw(r, "target"), name))
			case kind == 2 && len(files) > 0:
				check(os.Link(rapid.SampledFrom(files).Draw(r, "first"), name))
			default:
				check(os.WriteFile(name, bytes.Repeat([]byte{byte(i)}, rapid.IntRange(0, 1500).Draw(r, "size")), 0o600))
				files = append(files, name)
			}
		}
		for _, name := range append(files, folders...) {
			at := time.Unix(rapid.Int64Range(1, 1<<31-1).Draw(r, "time"), 0)
			check(os.Chtimes(name, at, at))
			check(os.Chmod(name, 0o500|fs.FileMode(rapid.Uint32Range(0, 0o777).Draw(r, "mode"))))
		}
		copied, made := copyTree(t, dir, nil)
		if got, want := describe(copied, true), describe(dir, true); got != want || made.Missed > 0 {
			r.Fatalf("got %+v and\n%s\nwant\n%s", made, got, want)
		}
	})
}

func TestPackingFollowsNoSymlinkOutAndWaitsOnNoPipe(t *testing.T) {
	dir, outside := scratch(t), scratch(t)
	check(os.WriteFile(outside+"/secret", []byte("private"), 0o600))
	check(os.Mkdir(dir+"/c", 0o700))
	for _, name := range []string{"a", "b", "d"} {
		check(os.WriteFile(dir+"/"+name, nil, 0o600))
	}
	check(os.Chmod(dir+"/a", 0o700|fs.ModeSetuid))
	copied, _ := copyTree(t, dir, onceAt("a", func() {
		for _, name := range []string{"b", "c", "d"} {
			check(os.Remove(dir + "/" + name))
		}
		check(os.Symlink(outside+"/secret", dir+"/b"))
		check(os.Symlink(outside, dir+"/c"))
		check(syscall.Mkfifo(dir+"/d", 0o600))
	}))
	got := describe(copied, false)
	if strings.Contains(got, `"private"`) || strings.Contains(got, `"/d"`) || !strings.Contains(got, `"/a" -rwx`) {
		t.Errorf("got\n%s", got)
	}
	// The same swaps, between the Lstat of an entry and its opening.
	root := must(os.OpenRoot(dir))
	defer root.Close()
	w := &writer{ctx: t.Context(), tar: tar.NewWriter(io.Discard)}
	for _, name := range []string{"b", "d"} {
		check(w.file(root, &archivePath{name: name}, name))
	}
	if w.Files != 0 || w.Missed != 2 {
		t.Errorf("got %+v", w.Summary)
	}
}

func TestFilesThatAreSavedMeanwhileAreHeldOnce(t *testing.T) {
	dir := scratch(t)
	save := func() {
		for i := range 600 {
			check(os.WriteFile(dir+"/new", nil, 0o600))
			check(os.Rename(dir+"/new", fmt.Sprint(dir, "/", i)))
		}
	}
	save()
	if _, made := copyTree(t, dir, onceAt("0", save)); made.Files != 600 {
		t.Errorf("got %+v", made)
	}
}

func TestAnInodeThatIsUsedAgainIsNotTakenForALink(t *testing.T) {
	dir := scratch(t)
	check(os.WriteFile(dir+"/a", []byte("old"), 0o600))
	check(os.WriteFile(dir+"/b", nil, 0o600))
	check(os.Link(dir+"/a", dir+"/c"))
	copied, _ := copyTree(t, dir, onceAt("b", func() { check(os.WriteFile(dir+"/c", []byte("another"), 0o600)) }))
	if got := string(must(os.ReadFile(copied + "/c"))); got != "another" {
		t.Errorf("got %q", got)
	}
}

func TestAFileThatShrinksIsReportedAndSpoilsNoOther(t *testing.T) {
	dir := scratch(t)
	check(os.WriteFile(dir+"/a", []byte("four"), 0o600))
	check(os.WriteFile(dir+"/b", []byte("whole"), 0o600))
	copied, made := copyTree(t, dir, onceAt("a", func() { check(os.Truncate(dir+"/a", 1)) }))
	got := string(must(os.ReadFile(copied+"/a"))) + string(must(os.ReadFile(copied+"/b")))
	if got != "f\x00\x00\x00whole" || made.Missed != 1 {
		t.Errorf("got %q and %+v", got, made)
	}
}

func TestHolesAreBoundedForAWholeTree(t *testing.T) {
	dir := scratch(t)
	for _, name := range []string{"/a", "/b", "/c"} {
		check(os.WriteFile(dir+name, []byte("start"), 0o600))
		check(os.Truncate(dir+name, 1<<20))
	}
	root := must(os.OpenRoot(dir))
	defer root.Close()
	var archive bytes.Buffer
	w := &writer{ctx: t.Context(), tar: tar.NewWriter(&archive), excess: maxExcess - 1<<20}
	check(w.folder(root, &archivePath{name: top}, 0))
	if w.Files != 1 || w.Missed != 2 || !strings.Contains(w.Problems[0], "sparse") || !bytes.Contains(archive.Bytes(), []byte("start")) {
		t.Errorf("got %+v", w.Summary)
	}
}

func TestWhatIsNestedTooDeepIsReported(t *testing.T) {
	dir := scratch(t)
	root := must(os.OpenRoot(dir))
	defer root.Close()
	check(root.MkdirAll("a/b/c", 0o700))
	w := &writer{ctx: t.Context(), tar: tar.NewWriter(io.Discard)}
	check(w.folder(root, &archivePath{name: top}, protocol.MaxDiskDepth-1))
	if w.Missed != 1 || !strings.Contains(w.Problems[0], `/a/b": it is nested`) {
		t.Errorf("got %+v", w.Summary)
	}
}
