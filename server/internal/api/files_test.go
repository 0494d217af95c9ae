package api

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// fileUser is a person with a client for their session's files.
type fileUser struct {
	person
	files client.Files
}

func (f *fixture) fileUser() fileUser {
	p := f.person("alice")
	return fileUser{p, p.Files(p.session.ID)}
}

func (p fileUser) onDisk(name string) string { return filepath.Join(p.session.Project.Path, name) }

func (p fileUser) route(method, name, path string) string {
	return method + " /api/sessions/" + p.session.ID + "/" + name + "?path=" + url.QueryEscape(path)
}

func TestAFileFromCreationToDeletion(t *testing.T) {
	f := newFixture(t)
	p, ctx := f.fileUser(), t.Context()
	watch := testenv.Must(f.connect(p.person).Watch("", "src"))(t)
	if got := testenv.Must(watch.Next(ctx))(t); !slices.Equal(got, []string{"", "src"}) {
		t.Fatalf("the watch began with %q", got)
	}
	first := testenv.Must(p.files.Write(ctx, "src/a.txt", protocol.ExpectAbsent, strings.NewReader("one")))(t)
	for !slices.Contains(testenv.Must(watch.Next(ctx))(t), "src") {
	}
	_, err := p.files.Write(ctx, "src/a.txt", protocol.ExpectAbsent, strings.NewReader("two"))
	_ = testenv.Refused(t, err, protocol.CodeExists)
	large := strings.Repeat("0123456789", 100_000)
	second := testenv.Must(p.files.Write(ctx, "/workspace/src/a.txt", first.Version, strings.NewReader(large)))(t)
	_, err = p.files.Write(ctx, "src/a.txt", first.Version, strings.NewReader(large+large))
	_ = testenv.Refused(t, err, protocol.CodeChanged)

	testenv.Check(t, p.files.MakeFolder(ctx, "lib"))
	testenv.Check(t, watch.Set("lib"))
	for !slices.Contains(testenv.Must(watch.Next(ctx))(t), "lib") {
	}
	testenv.Check(t, p.files.Move(ctx, "src/a.txt", "lib/b.txt"))
	if got := testenv.Must(watch.Next(ctx))(t); !slices.Equal(got, []string{"lib"}) {
		t.Errorf("the move was reported as %q", got)
	}
	if content, version, err := p.files.Read(ctx, "lib/b.txt"); err != nil || string(content) != large || version != second.Version {
		t.Errorf("read %d bytes of version %s, want %s: %v", len(content), version, second.Version, err)
	}
	if got := testenv.Must(p.files.Stat(ctx, "lib/b.txt"))(t); got != second {
		t.Errorf("got %+v, but the write gave %+v", got, second)
	}
	testenv.Check(t, p.files.Remove(ctx, "lib"))
	got := testenv.Must(p.files.List(ctx, ""))(t).Entries
	if !slices.Equal(got, []protocol.FileEntry{{Name: "src", Kind: protocol.KindFolder}}) {
		t.Errorf("what is left is %+v", got)
	}
	testenv.Check(t, watch.Close())
	for err = nil; err == nil; {
		_, err = watch.Next(ctx)
	}
	if err != io.ErrClosedPipe { //nolint:errorlint // It is not wrapped.
		t.Errorf("the closed watch gave %v", err)
	}
}

func TestFileRequestsThatAreMalformed(t *testing.T) {
	f := newFixture(t)
	p := f.fileUser()
	token := bearer(p.apiToken)
	testenv.Check(t, os.WriteFile(p.onDisk("a"), []byte("kept"), 0o644))
	for _, headers := range [][]string{
		{}, {"If-Match: abc"}, {`If-Match: "absent"`}, {`If-Match: ""`}, {"If-Match: *", "If-None-Match: *"}, {`If-None-Match: "abc"`},
	} {
		f.want(http.StatusBadRequest, p.route("PUT", "file", "a"), "lost", append(headers, token)...)
	}
	for _, query := range []string{"%zz", "a&path=b", "a;b", "%00", strings.Repeat("a", 256), strings.Repeat("a/", 2049)} {
		f.want(http.StatusBadRequest, p.route("GET", "stat", "")+query, "", token)
	}
	f.want(http.StatusBadRequest, p.route("DELETE", "file", ""), "", token)
	f.want(http.StatusConflict, p.route("GET", "file", ""), "", token)
	f.want(http.StatusNotFound, p.route("GET", "file", "b"), "", token)
	got := f.want(http.StatusOK, p.route("GET", "file", "a"), "", token)
	if got.body != "kept" {
		t.Errorf("got %q", got.body)
	}
	f.want(http.StatusOK, p.route("PUT", "file", "a"), "", token, "If-Match: W/"+got.header.Get("ETag"))
	if got := f.want(http.StatusOK, p.route("GET", "file", "a"), "", token); got.body != "" || got.header.Get("ETag") == "" {
		t.Errorf("the empty file came as %+v", got)
	}
}
