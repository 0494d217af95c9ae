//go:build linux

package diskusage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

const mib = 1 << 20

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// newAreas also drops the capabilities of the test's thread, so that file modes bind even root. The thread exits with the test.
func newAreas(t *testing.T) (areas Areas, work, home string) {
	work, home = must(filepath.EvalSymlinks(t.TempDir())), must(filepath.EvalSymlinks(t.TempDir()))
	runtime.LockOSThread()
	check(unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	return Areas{{"/workspace", work}, {"/home/carrel", home}}, work, home
}

func write(name string, size int) {
	check(os.MkdirAll(filepath.Dir(name), 0o700))
	check(os.WriteFile(name, make([]byte, size), 0o600))
}

func wantAbout(t *testing.T, what string, got, want int64) {
	t.Helper()
	if got < want || got > want+mib/4 {
		t.Errorf("%s: got %d bytes, want about %d", what, got, want)
	}
}

func TestMeasureCountsWhatIsOnTheDiskOnce(t *testing.T) {
	areas, work, home := newAreas(t)
	outside := t.TempDir()
	write(outside+"/big", mib)
	write(work+"/a", 2*mib)
	write(home+"/b", mib)
	write(work+"/sparse", 0)
	check(errors.Join(os.Truncate(work+"/sparse", 100*mib), os.Link(work+"/a", work+"/twin"), os.Symlink(outside, work+"/out")))
	m := must(areas.Measure(t.Context(), ""))
	wantAbout(t, "the total", m.Total, 3*mib)
	if m.Hidden || len(m.Entries) != 2 || m.Entries[0].Path != "/workspace" {
		t.Errorf("got %+v", m)
	}
}

func TestEmptyFilesCountAndOnlyTheLargestAreListed(t *testing.T) {
	areas, work, _ := newAreas(t)
	for i := range 300 {
		write(fmt.Sprint(work, "/", i), 0)
	}
	write(work+"/odd\xff\nname/big", mib)
	m := must(areas.Measure(t.Context(), "/workspace"))
	wantAbout(t, "the total", m.Total, mib+300*protocol.EntryCost)
	if len(m.Entries) != protocol.MaxDiskEntries || m.More != 101 || !m.Entries[0].Folder {
		t.Fatalf("got %d entries from %+v, and %d more", len(m.Entries), m.Entries[0], m.More)
	}
	check(areas.Purge(t.Context(), m.Entries[0].Path))
	wantAbout(t, "the rest", must(areas.Measure(t.Context(), "")).Total, 300*protocol.EntryCost)
}

func TestNoModeHidesOrKeepsAFolder(t *testing.T) {
	areas, work, _ := newAreas(t)
	write(work+"/ro/shut/big", mib)
	write(work+"/ro/kept", 0)
	check(errors.Join(os.Chmod(work+"/ro/shut", 0), os.Chmod(work+"/ro", 0o500)))
	if _, err := os.ReadDir(work + "/ro/shut"); err == nil {
		t.Fatal("file modes do not restrict the test")
	}
	m := must(areas.Measure(t.Context(), "/workspace/ro/shut"))
	wantAbout(t, "the total", m.Total, mib)
	shut := must(os.Stat(work + "/ro/shut")).Mode().Perm()
	check(areas.Purge(t.Context(), "/workspace/ro/shut"))
	if ro := must(os.Stat(work + "/ro")).Mode().Perm(); m.Hidden || shut != 0 || ro != 0o500 || len(must(os.ReadDir(work+"/ro"))) != 1 {
		t.Errorf("got %+v, and the modes %v and %v", m, shut, ro)
	}
	check(areas.Purge(t.Context(), "/workspace/ro/"))
}

func TestATreeTooDeepToMeasureIsReportedAndCanBeDeleted(t *testing.T) {
	areas, work, _ := newAreas(t)
	root := must(os.OpenRoot(work))
	defer root.Close()
	check(root.MkdirAll(strings.Repeat("a long name/", protocol.MaxDiskDepth+2), 0o700))
	before := must(areas.Measure(t.Context(), ""))
	check(areas.Purge(t.Context(), "/workspace/a long name"))
	if after := must(areas.Measure(t.Context(), "/workspace")); !before.Hidden || after.Hidden || len(after.Entries) > 0 {
		t.Errorf("got %+v and then %+v", before, after)
	}
}

func TestPurgeStaysInsideTheAreas(t *testing.T) {
	areas, work, _ := newAreas(t)
	outside := t.TempDir()
	write(outside+"/kept", 2*mib)
	write(work+"/folder/file", 0)
	check(errors.Join(
		os.Symlink(outside, work+"/out"), os.Symlink(outside, work+"/folder/out"), os.Link(outside+"/kept", work+"/folder/twin")))
	for encodedPath, want := range map[string]protocol.Code{
		"/workspace/../" + filepath.Base(outside): protocol.CodeOutside,
		outside:               protocol.CodeOutside,
		"/workspacefolder":    protocol.CodeOutside,
		"folder":              protocol.CodeOutside,
		"/workspace/.":        protocol.CodeInvalid,
		"/home/carrel/":       protocol.CodeInvalid,
		"/workspace/out/kept": protocol.CodeInvalid,
		"/workspace/none":     protocol.CodeNotFound,
	} {
		if got, ok := errors.AsType[*protocol.Error](areas.Purge(t.Context(), encodedPath)); !ok || got.Code != want {
			t.Errorf("%s: got %v, want %s", encodedPath, got, want)
		}
	}
	if _, err := areas.Measure(t.Context(), "/workspace/out"); err == nil {
		t.Error("a symlink was listed")
	}
	check(errors.Join(areas.Purge(t.Context(), "/workspace/out"), areas.Purge(t.Context(), "/workspace/folder")))
	if must(os.Stat(outside+"/kept")).Size() != 2*mib || len(must(os.ReadDir(work))) > 0 {
		t.Error("a file outside was emptied, or one inside is left")
	}
}

func TestAnOpenFileIsHeldWhenDeletedAndFreedWhenPurged(t *testing.T) {
	areas, work, _ := newAreas(t)
	for _, name := range []string{"/deleted", "/purged", "/read-only"} {
		write(work+name, 2*mib)
		for range 2 {
			file := must(os.Open(work + name))
			defer file.Close()
		}
	}
	check(errors.Join(os.Remove(work+"/deleted"), os.Chmod(work+"/read-only", 0o400)))
	check(errors.Join(areas.Purge(t.Context(), "/workspace/purged"), areas.Purge(t.Context(), "/workspace/read-only")))
	wantAbout(t, "what is held", areas.OpenDeleted(t.Context()), 2*mib)
}
