package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantOnly checks a file's content and mode, and that nothing else is in its folder.
func wantOnly(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	got, err := os.ReadFile(path)
	check(t, err)
	info, err := os.Lstat(path)
	check(t, err)
	entries, err := os.ReadDir(filepath.Dir(path))
	check(t, err)
	if string(got) != content || info.Mode() != mode || len(entries) != 1 {
		t.Errorf("got %q with mode %v among %v, want only %q with mode %v", got, info.Mode(), entries, content, mode)
	}
}

func TestTheModeDoesNotDependOnTheUmask(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	defer syscall.Umask(syscall.Umask(0))
	check(t, Write(path, []byte("private"), Options{SyncDir: true}))
	wantOnly(t, path, "private", 0o600)
	syscall.Umask(0o077)
	check(t, Write(path, []byte("public"), Options{Mode: 0o644}))
	wantOnly(t, path, "public", 0o644)
}

func TestAFailedWriteLeavesTheOldFile(t *testing.T) {
	path, failure := filepath.Join(t.TempDir(), "file"), errors.New("failed")
	check(t, Write(path, []byte("old"), Options{}))
	err := WriteFunc(path, Options{}, func(file *os.File) error {
		_, err := file.WriteString("half")
		return errors.Join(err, failure)
	})
	if !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	wantOnly(t, path, "old", 0o600)
}

func TestNoSymlinkRedirectsAWrite(t *testing.T) {
	dir, outside := t.TempDir(), filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(outside, []byte("outside"), 0o600))
	check(t, os.Symlink(filepath.Dir(outside), dir+"/folder"))
	check(t, os.Symlink(outside, dir+"/file"))
	check(t, os.Symlink(outside, dir+"/file.next"))
	root, err := os.OpenRoot(dir)
	check(t, err)
	defer root.Close()

	if Write("folder/file", nil, Options{Root: root}) == nil {
		t.Error("a write left its root")
	}
	if err := Write(dir+"/file", nil, Options{TempSuffix: ".next"}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v for a temporary name that is taken", err)
	}
	check(t, Write("file", nil, Options{Root: root, SyncDir: true}))
	wantOnly(t, outside, "outside", 0o600)
}
