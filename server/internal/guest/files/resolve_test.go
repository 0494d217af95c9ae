//go:build linux

package files

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

// tryEveryOperation tries each operation on a path.
func (p project) tryEveryOperation(path string) []error {
	_, _, err := p.read(path)
	return []error{
		err, errOf(p.Stat(path)), errOf(p.List(path)), p.Archive(p.t.Context(), path, io.Discard), p.MakeFolder(path),
		p.write(path, protocol.ExpectAnything, "x"), p.Move("own", path), p.Move(path, "taken"), p.Remove(p.t.Context(), path),
	}
}

func TestEachEscapeIsRefusedWithItsCause(t *testing.T) {
	p := newProject(t, `touch own; mkdir a; ln -s ../work-2 up; ln -s "$PWD-2" sibling
		ln -s ../../work-2 a/deep; ln -s a/deep chain; ln -s .. parent`)
	for path, words := range map[string]string{
		"../work-2/file": `".."`, "a/../../work-2/file": `".."`, "/workspace/../file": `".."`,
		"/workspace-2/file": "absolute", p.dir + "-2/file": "absolute",
		"up/file": "symlink", "sibling/file": "symlink", "chain/file": "symlink", "parent/work-2/file": "symlink", "up/new/file": "symlink",
	} {
		for _, err := range p.tryEveryOperation(path) {
			p.refused(err, protocol.CodeOutside, words)
		}
	}
	p.check(p.Remove(t.Context(), "up"))
	p.check(p.Remove(t.Context(), "a"))
	p.prints("ls ../work-2; cat ../work-2/file", "file "+secret)
}

// namesIn returns the sorted names in a folder, separated by spaces.
func (p project) namesIn(dir string) string {
	p.t.Helper()
	entries, err := os.ReadDir(dir)
	p.check(err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func TestNoPathThroughAnyLinksLeadsOut(t *testing.T) {
	t.Parallel()
	name := rapid.SampledFrom([]string{"a", "b", "l", "m", "file", ".", "..", "work", "work-2"})
	path := rapid.Map(rapid.SliceOfN(name, 1, 4), func(names []string) string { return strings.Join(names, "/") })
	rapid.Check(t, func(r *rapid.T) {
		// No shell is used here, since it would start a dozen processes for each case.
		p := newProject(t, "")
		p.check(errors.Join(os.WriteFile(p.dir+"/own", nil, 0o644), os.MkdirAll(p.dir+"/a/b", 0o755)))
		start := rapid.SampledFrom([]string{"", "../", p.dir + "/", p.dir + "-2/"})
		for _, link := range []string{"l", "m", "a/l", "a/b/m"} {
			p.check(os.Symlink(start.Draw(r, "start")+path.Draw(r, "target"), filepath.Join(p.dir, link)))
		}
		for _, tried := range rapid.SliceOfN(path, 8, 8).Draw(r, "paths") {
			if content, _, _ := p.read(tried); content == secret {
				r.Fatalf("%s was read", tried)
			}
			p.tryEveryOperation(tried)
		}
		beside, outside := p.namesIn(filepath.Dir(p.dir)), p.namesIn(p.dir+"-2")
		content, err := os.ReadFile(p.dir + "-2/file")
		if beside != "work work-2" || outside != "file" || string(content) != secret {
			r.Fatalf("the parent folder holds %q, work-2 holds %q, and its file reads %q, %v", beside, outside, content, err)
		}
	})
}

func TestLinksThatStayInsideWork(t *testing.T) {
	p := newProject(t, `mkdir a; echo hi >a/f; ln -s "$PWD/a" whole; ln -s a/f near
		ln -s gone broken; ln -s loop loop; ln -s ../work-2 out`)
	for _, path := range []string{"whole/f", "near", "/workspace/near", "./a//f"} {
		if content, _, err := p.read(path); content != "hi\n" {
			t.Errorf("%s: got %q, %v", path, content, err)
		}
	}
	p.refused(errOf(p.Stat("loop")), protocol.CodeConflict, "too many symlinks")
	listing, err := p.List("")
	p.check(err)
	want := map[string]protocol.FileKind{
		"a": "folder", "whole": "folder", "near": "file", "broken": "other", "loop": "other", "out": "other",
	}
	for _, entry := range listing.Entries {
		if entry.Kind != want[entry.Name] || (entry.Link == "") != (entry.Name == "a") {
			t.Errorf("got %+v", entry)
		}
		delete(want, entry.Name)
	}
	if len(want) > 0 {
		t.Errorf("%v are not listed", want)
	}
}

func TestAnyNameThatLinuxAllowsWorks(t *testing.T) {
	p := newProject(t, "")
	for _, raw := range []string{
		" a b ", "#%41?", "line\nbreak", "-rf", `back\slash`, "日本語", "\xff\xfe", "\U0010FFAB", strings.Repeat("n", 255),
	} {
		name := protocol.EncodePath(raw)
		p.check(p.write(name+"/"+name, protocol.ExpectAbsent, raw))
		listing, err := p.List(name)
		if content, _, _ := p.read(name + "/" + name); content != raw || err != nil || listing.Entries[0].Name != name {
			t.Errorf("%q: got %q in %+v, %v", raw, content, listing, err)
		}
		p.check(p.Move(name+"/"+name, "moved"))
		p.check(p.Remove(t.Context(), name))
		p.check(p.Remove(t.Context(), "moved"))
	}
	p.prints("ls -A", "")
}

func TestAFIFOIsRefusedWithoutWaiting(t *testing.T) {
	p := newProject(t, "mkfifo pipe .gitignore; echo text >a")
	_, _, err := p.read("pipe")
	p.refused(err, protocol.CodeConflict, "FIFO")
	p.refused(p.write("pipe", protocol.ExpectAnything, "x"), protocol.CodeConflict, "FIFO")
	p.refused(errOf(p.List("pipe")), protocol.CodeConflict, "folder")
	p.refused(errOf(p.Stat("pipe/below")), protocol.CodeConflict, "folder")
	if found, err := p.Search(t.Context(), protocol.Search{Query: "text"}); err != nil || len(found.Matches) != 1 {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestMovingReplacesNothing(t *testing.T) {
	p := newProject(t, "mkdir d empty; echo 1 >a; echo 2 >b")
	p.refused(p.Move("a", "b"), protocol.CodeExists, `"b"`)
	p.refused(p.Move("d", "empty"), protocol.CodeExists, `"empty"`)
	p.refused(p.Move("d", "d/in/side"), protocol.CodeInvalid, "inside the folder")
	p.refused(p.Move("", "x"), protocol.CodeInvalid, "project itself")
	p.refused(p.Remove(t.Context(), "/workspace/."), protocol.CodeInvalid, "project itself")
	p.check(p.Move("a", "new/deep/a"))
	p.prints("cat new/deep/a b; ls d", "1 2")
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a/../b", "/workspace//a/.", "/workspace2", "\U0010FF2E\U0010FF2E/a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, encoded string) {
		names, err := parse(encoded)
		if err == nil && slices.ContainsFunc(names, func(name string) bool {
			return name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00")
		}) {
			t.Errorf("got %q", names)
		}
	})
}
