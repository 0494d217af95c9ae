//go:build linux

package files

import (
	"archive/zip"
	"bytes"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

const sampleTree = `mkdir -p src/gen node_modules/x .git/info
	printf '\357\273\277node_modules/\r\n*.log\r\n' >.gitignore; printf 'gen\n!keep.log\n' >src/.gitignore; echo private >.git/info/exclude
	for f in src/app.ts src/app.css src/keep.log src/gen/app.ts a.log node_modules/x/app.ts .git/app private src-app.md; do
		echo needle >$f
	done
	printf 'needle\0' >app.bin; ln -s ../work-2 out; ln -s ../work-2/file app.out; `

func (p project) matches(search protocol.Search) string {
	p.t.Helper()
	found, err := p.Search(p.t.Context(), search)
	p.check(err)
	var paths []string
	for _, m := range found.Matches {
		paths = append(paths, m.Path)
	}
	return strings.Join(paths, " ")
}

func TestSearchAndFindRespectIgnoreFiles(t *testing.T) {
	p := newProject(t, sampleTree)
	for include, want := range map[string]string{
		"": "src-app.md src/app.css src/app.ts src/keep.log", "*.{ts, md}": "src-app.md src/app.ts",
		"./src/, !*.css": "src/app.ts src/keep.log", "!src": "src-app.md",
	} {
		if got := p.matches(protocol.Search{Query: "NEEDLE", Include: include}); got != want {
			t.Errorf("in %q: got %q, want %q", include, got, want)
		}
	}
	if got := p.matches(protocol.Search{Query: secret}); got != "" {
		t.Errorf("the search left the project by %s", got)
	}
	found, err := p.Find(t.Context(), "app")
	if want := []string{"app.bin", "src/app.ts", "src/app.css", "src-app.md"}; err != nil || !slices.Equal(found.Paths, want) {
		t.Errorf("found %q, %v", found.Paths, err)
	}
	for folder, want := range map[string]string{"": "a.log node_modules private", "src": "gen", "node_modules/x": "app.ts"} {
		listing, err := p.List(folder)
		p.check(err)
		var ignored []string
		for _, entry := range listing.Entries {
			if entry.Ignored {
				ignored = append(ignored, entry.Name)
			}
		}
		slices.Sort(ignored)
		if strings.Join(ignored, " ") != want {
			t.Errorf("in %q, %q are ignored", folder, ignored)
		}
	}
}

func TestACachedIndexStillFindsNewFiles(t *testing.T) {
	p := newProject(t, "touch old far-e-s-h")
	p.minCachedCost, p.looseMatchTTL = 0, 0
	p.check(errOf(p.Find(t.Context(), "old")))
	p.sh("touch fresh")
	if found, _ := p.Find(t.Context(), "fresh"); len(found.Paths) != 2 {
		t.Errorf("found %q", found.Paths)
	}
	p.check(p.Move("old", "older"))
	if found, _ := p.Find(t.Context(), "old"); !slices.Equal(found.Paths, []string{"older"}) {
		t.Errorf("found %q", found.Paths)
	}
}

func TestATruncatedResultSaysSo(t *testing.T) {
	p := newProject(t, "seq 3000 >lines; touch $(seq -f f%g 101)")
	found, err := p.Search(t.Context(), protocol.Search{Query: `^\d`, Regexp: true})
	if len(found.Matches) != protocol.MaxMatches || !found.Truncated {
		t.Errorf("got %d matches, %v", len(found.Matches), err)
	}
	if found, err := p.Find(t.Context(), "f"); len(found.Paths) != protocol.MaxFound || !found.Truncated {
		t.Errorf("got %d paths, %v", len(found.Paths), err)
	}
}

func TestAZipHoldsLinksAsLinksAndNoFIFO(t *testing.T) {
	p := newProject(t, `mkdir -p d/empty; echo hi >d/run; chmod 750 d/run; chmod 755 d/empty
		ln -s ../../work-2/file d/link; mkfifo d/pipe; printf x >'d/..\up'; chmod 644 d/..?up`)
	var out bytes.Buffer
	p.check(p.Archive(t.Context(), "d", &out))
	reader, err := zip.NewReader(bytes.NewReader(out.Bytes()), int64(out.Len()))
	p.check(err)
	var got []string
	for _, f := range reader.File {
		entry, err := f.Open()
		p.check(err)
		content, err := io.ReadAll(entry)
		p.check(err)
		got = append(got, f.Name+" "+f.Mode().String()+" "+string(content))
	}
	want := []string{".._up -rw-r--r-- x", "empty/ drwxr-xr-x ", "link Lrwxrwxrwx ../../work-2/file", "run -rwxr-x--- hi\n"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// BenchmarkLargeProject compares quick open and search on 100,000 files with git's
// own listing and search of the same ones.
func BenchmarkLargeProject(b *testing.B) {
	p := newProject(b, `git init -q; echo '*.log' >.gitignore
		for d in $(seq 1000); do mkdir d$d; seq 10000 | split -l 100 - d$d/f; done; echo needle >d999/wanted`)
	git := func(args ...string) func() error {
		return func() error {
			return exec.CommandContext(b.Context(), "git", append([]string{"-C", p.dir}, args...)...).Run()
		}
	}
	for _, bench := range []struct {
		name string
		run  func() error
	}{
		{"find/git", git("ls-files", "--others", "--exclude-standard")},
		{"find/carrel", func() error { return errOf(New(p.dir).Find(b.Context(), "wanted")) }},
		{"search/git", git("grep", "--untracked", "--threads=1", "-i", "needle")},
		{"search/carrel", func() error { return errOf(p.Search(b.Context(), protocol.Search{Query: "needle"})) }},
	} {
		b.Run(bench.name, func(b *testing.B) {
			for b.Loop() {
				if err := bench.run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
