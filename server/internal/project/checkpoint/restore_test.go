//go:build linux

package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/guest"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestWhatIsSkippedIsReportedAndLeftAlone(t *testing.T) {
	f := newFixture(t, func(o *Options) {
		o.Settings.MaxFile, o.Settings.Exclude = config.MiB, config.Names{"*.log", "!.next/"}
	})
	big := strings.Repeat("x", 1<<20+1)
	f.write("web/node_modules/a/index.js", "1", "web/main.js", "1", ".next/kept", "1", "dev.log", "1", "video", big,
		"old/.git/refs/heads/node_modules/fix", "1", "src/target/kept", "1", "target/debug", "1", "target/CACHEDIR.TAG", "")
	testenv.Check(t, syscall.Mkfifo(f.path("pipe"), 0o644))
	first := f.take()
	wantEqual(t, f.lacks(first.ID), "video large", "pipe special", "dev.log excluded", "target excluded", "web/node_modules excluded")
	if first.Files != 4 || first.Skipped != 2 {
		t.Errorf("got %+v", first)
	}

	f.remove("old", ".next", "src", "web/main.js")
	f.write("web/node_modules/a/index.js", "2", "video", big+"2", "new/node_modules/b", "2", "new/index.js", "2", "dump", big)
	restored := f.restore(first.ID)
	wantEqual(t, restored.Skipped, protocol.Skipped{Path: "video", Reason: "large"}, protocol.Skipped{Path: "dump", Reason: "large"},
		protocol.Skipped{Path: "pipe", Reason: "special"})
	for name, want := range map[string]string{
		"web/node_modules/a/index.js": "2", "video": big + "2", "new/node_modules/b": "2", "dump": big, "new/index.js": "",
		"web/main.js": "1", ".next/kept": "1", "old/.git/refs/heads/node_modules/fix": "1", "src/target/kept": "1",
	} {
		if f.read(name) != want {
			t.Errorf("%s holds %.20q", name, f.read(name))
		}
	}
	_, err := f.Restore(t.Context(), f.by, first.ID, protocol.Restore{Paths: []string{"web/node_modules/a"}})
	if refusal := testenv.Refused(t, err, protocol.CodeNotFound); !strings.Contains(refusal.Message, "checkpoints.exclude") {
		t.Error(refusal)
	}
}

func TestWhatNoCheckpointHoldsIsSetAsideAndNotDestroyed(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.MaxFile = config.MiB })
	f.write("data", "small", "data.before-restore", "taken", "lib", "a file", "dir/x", "1")
	first, big := f.take(), strings.Repeat("x", 1<<20+1)
	f.remove("lib", "dir")
	f.write("data", big, "lib/node_modules/a", "kept", "lib/b", "held", "dir", big)
	wantEqual(t, f.restore(first.ID).SetAside, "data.before-restore-2", "dir.before-restore", "lib.before-restore")
	wantEqual(t, []string{f.read("data"), f.read("lib"), f.read("dir/x"), f.read("lib.before-restore/node_modules/a")},
		"small", "a file", "1", "kept")
	if f.read("data.before-restore-2") != big || f.read("dir.before-restore") != big {
		t.Error("a large file was lost")
	}
}

func TestARestoreWritesThroughNoLink(t *testing.T) {
	f, outside := newFixture(t), t.TempDir()
	f.write("dir/x", "1", "file", "1", "hard", "1")
	first, want := f.take(), f.state()
	f.remove("dir", "file", "hard")
	testenv.Check(t, os.WriteFile(outside+"/x", []byte("outside"), 0o644))
	testenv.Check(t, os.Symlink(outside, f.path("dir")))
	testenv.Check(t, os.Symlink(outside+"/x", f.path("file")))
	testenv.Check(t, os.Link(outside+"/x", f.path("hard")))
	f.restore(first.ID, "dir/x", "/workspace/file", "./hard")
	f.wantState(want)
	if string(testenv.Must(os.ReadFile(outside+"/x"))(t)) != "outside" {
		t.Error("a file outside the project was written")
	}
	for path, code := range map[string]protocol.Code{
		"../x": protocol.CodeOutside, "/etc/passwd": protocol.CodeOutside, "typo": protocol.CodeNotFound,
	} {
		_, err := f.Restore(t.Context(), f.by, first.ID, protocol.Restore{Paths: []string{path}})
		_ = testenv.Refused(t, err, code)
	}
	if got := len(f.timeline().Checkpoints); got != 2 {
		t.Errorf("there are %d checkpoints", got)
	}
}

// A write to a mapped page that is already dirty changes none of the file's timestamps.
func TestARestoreUndoesAChangeThatNoStampShows(t *testing.T) {
	f := newFixture(t)
	f.write("dir/file", "good")
	file := testenv.Must(os.OpenFile(f.path("dir/file"), os.O_RDWR, 0))(t)
	mapped := testenv.Must(syscall.Mmap(int(file.Fd()), 0, 4, syscall.PROT_WRITE, syscall.MAP_SHARED))(t)
	copy(mapped, "good")
	f.waitForStamps()
	first := f.take()
	copy(mapped, "evil")
	testenv.Check(t, errors.Join(syscall.Munmap(mapped), file.Close()))
	f.restore(first.ID, "dir")
	if f.read("dir/file") != "good" {
		t.Errorf("it holds %q", f.read("dir/file"))
	}
}

// breakingConn closes itself after a given number of bytes have been read.
type breakingConn struct {
	net.Conn
	left    int
	onBreak func()
}

func (c *breakingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.left -= n
	if c.left < 0 && c.left+n >= 0 {
		c.onBreak()
		_ = c.Close()
	}
	return n, err
}

func TestAnInterruptedRestoreCanBeRunAgainOrUndone(t *testing.T) {
	f := newFixture(t)
	for i := range 100 {
		f.write(fmt.Sprintf("old/%03d", i), noise(byte(i), 20_000))
	}
	first, want := f.take(), f.state()
	f.remove("old")
	f.write("new", "1")
	before := f.state()
	f.Sandboxes = intercepted{withoutWriters{f.sessions}, func(_ *link.Link, work func(*link.Link) error) error {
		ours, theirs := net.Pipe()
		ended := make(chan error)
		go func() {
			ended <- guest.New(guest.Options{Helper: true, Workspace: f.dir}).Serve(&breakingConn{theirs, 1 << 20, func() {
				if !testenv.Must(f.Runtime.Inspect(t.Context(), f.session.View().Session.Container))(t).Paused {
					t.Error("the sandbox runs on")
				}
			}})
		}()
		err := work(testenv.Must(link.Accept(ours, nil, func([]byte) error { return nil }))(t))
		return cmp.Or(<-ended, err)
	}}
	_, err := f.Restore(t.Context(), f.by, first.ID, protocol.Restore{})
	undo := f.timeline().Checkpoints[0]
	refusal := testenv.Refused(t, err, protocol.CodeConflict)
	if !strings.Contains(refusal.Message, undo.ID) || undo.Restore.Finished || undo.Restore.From != first.ID {
		t.Errorf("got %v, and %+v", err, undo)
	}
	if testenv.Must(f.Runtime.Inspect(t.Context(), f.session.View().Session.Container))(t).Paused {
		t.Error("the sandbox is still paused")
	}
	if f.read("old/000") == "" || f.read("old/099") != "" {
		t.Error("it was not cut off midway")
	}
	f.Sandboxes = f.sessions
	f.restore(first.ID)
	f.wantState(want)
	f.restore(undo.ID)
	f.wantState(before)
	if !f.timeline().Checkpoints[0].Restore.Finished || f.Count("checkpoint.restore", audit.Allow) != 3 {
		t.Errorf("got %+v", f.timeline())
	}
}

func TestARestoreOfSomePathsCanBeRunAgain(t *testing.T) {
	f := newFixture(t)
	f.write("edited", "1")
	first, want := f.take(), f.state()
	f.write("edited", "2", "added", "2")
	f.restore(first.ID, "added", "edited")
	// As if it had been cut short between its two steps.
	f.write("edited", "2")
	f.sql(`UPDATE checkpoints SET restore = json_set(restore, '$.finished', json('false')) WHERE cause = 'restore'`)
	f.restore(first.ID, "added", "edited")
	f.wantState(want)
	if earlier := f.timeline().Checkpoints[1]; !earlier.Restore.Finished {
		t.Error("the Timeline still asks for it to be run again")
	}
}

func TestARestoreDoesNoMoreThanWasAgreedTo(t *testing.T) {
	f := newFixture(t)
	first := f.take()
	f.write("shown", "1")
	plan := f.dryRun(first.ID)
	wantEqual(t, plan.Deleted, "shown")
	f.write("shown", "2", "unseen", "1")
	_, err := f.Restore(t.Context(), f.by, first.ID, protocol.Restore{Plan: plan.Plan})
	_ = testenv.Refused(t, err, protocol.CodeChanged)
	f.remove("unseen")
	wantEqual(t, testenv.Must(f.Restore(t.Context(), f.by, first.ID, protocol.Restore{Plan: plan.Plan}))(t).Deleted, "shown")
}

func TestASandboxCannotHoldUpARestore(t *testing.T) {
	f := newFixture(t)
	f.write("a", "1")
	first := f.take()
	f.remove("a")
	stuck, failed := make(chan struct{}), make(chan error)
	go func() {
		failed <- f.withWriteLock(t.Context(), f.project(f.by.Project.ID), false, func(d *database) error {
			close(stuck)
			<-d.ctx.Done()
			return context.Canceled
		})
	}()
	<-stuck
	f.restore(first.ID)
	if f.read("a") != "1" {
		t.Error("it was not restored")
	}
	_ = testenv.Refused(t, <-failed, protocol.CodeConflict)
}

func TestAStoppedProjectIsSavedAndRestoredByAHelper(t *testing.T) {
	f := newFixture(t)
	testenv.Check(t, f.session.Stop(t.Context(), "a test"))
	f.write("a", "1")
	first := f.take()
	f.write("a", "2")
	f.restore(first.ID)
	if f.read("a") != "1" || len(testenv.Must(f.Runtime.List(t.Context()))(t)) != 0 {
		t.Error("it was not restored, or a helper is left")
	}
}
