//go:build linux

package checkpoint

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/internal/testenv/sessiontest"
	"github.com/carrel-dev/carrel/server/protocol"
)

func init() { seeded.Checks(propertyCases) }

// settle is well over a tick of the kernel's clock.
const settle = 25 * time.Millisecond

// fixture is one project with a running session, whose guests are in this process.
type fixture struct {
	t *testing.T
	*testenv.Env
	*Service
	sessions Sessions
	session  *session.Session
	by       identity.Caller
	dir      string
}

func newFixture(t *testing.T, changes ...func(*Options)) *fixture {
	t.Parallel()
	r := testenv.New(t)
	f := &fixture{t: t, Env: r}
	server := sessiontest.Open(t, r, r.Runtime)
	enforcer, _ := server.WatchDisk(config.Disk{}, nil)
	server.Start()
	f.sessions = Sessions{Supervisor: server.Supervisor, Workspaces: server.Workspaces, WhilePaused: enforcer.WhilePaused}
	p := r.Project("alice")
	f.session = server.Run(p)
	options := Options{
		StateDir: t.TempDir(), Settings: r.Config.Checkpoints, Settle: settle,
		Sandboxes: withoutWriters{f.sessions}, Receipts: r.Receipts, Log: r.Log, Now: r.Now,
	}
	for _, change := range changes {
		change(&options)
	}
	f.Service, f.by, f.dir = New(options), f.session.Caller(identity.FromAPI), p.Workspace.Location()
	t.Cleanup(f.Close)
	return f
}

// withoutWriters keeps a restore from asking the guests which programs are writing. A guest in this process
// answers that by examining every process on the machine, which is slow. Tests with writers use askGuests.
type withoutWriters struct{ Sandboxes }

func (withoutWriters) Links(string) map[string]*link.Link { return nil }

// askGuests makes each restore ask the guests for their writers, as in a real server.
func (f *fixture) askGuests() { f.Sandboxes = f.sessions }

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

// write writes files. Its arguments alternate between a name and a content.
func (f *fixture) write(pairs ...string) {
	f.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		testenv.Check(f.t, os.MkdirAll(filepath.Dir(f.path(pair[0])), 0o755))
		testenv.Check(f.t, os.WriteFile(f.path(pair[0]), []byte(pair[1]), 0o644))
	}
}

func (f *fixture) read(name string) string {
	data, _ := os.ReadFile(f.path(name))
	return string(data)
}

func (f *fixture) remove(names ...string) {
	for _, name := range names {
		testenv.Check(f.t, os.RemoveAll(f.path(name)))
	}
}

// noise returns bytes that do not compress.
func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

// waitForStamps waits until the files written so far are old enough for their stamps to be trusted.
func (f *fixture) waitForStamps() {
	written := time.Now()
	testenv.Eventually(f.t, "files to settle", func() bool { return time.Since(written) > 2*settle })
}

func (f *fixture) take() protocol.Checkpoint {
	f.t.Helper()
	return testenv.Must(f.Take(f.t.Context(), f.by, protocol.CauseUser, ""))(f.t)
}

func (f *fixture) restore(id string, paths ...string) protocol.Restored {
	f.t.Helper()
	return testenv.Must(f.Restore(f.t.Context(), f.by, id, protocol.Restore{Paths: paths}))(f.t)
}

func (f *fixture) timeline() protocol.Timeline {
	f.t.Helper()
	return testenv.Must(f.Timeline(f.t.Context(), f.by.Project.ID, "", 1000))(f.t)
}

func (f *fixture) lacks(id string) (lines []string) {
	for _, s := range testenv.Must(f.Detail(f.t.Context(), f.by.Project.ID, id))(f.t).Skipped {
		lines = append(lines, s.Path+" "+string(s.Reason))
	}
	return lines
}

// state describes each path in the project, as read directly from the file system.
func (f *fixture) state() map[string]string {
	f.t.Helper()
	state := map[string]string{}
	testenv.Check(f.t, filepath.Walk(f.dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			content = fmt.Sprintf("%x", sha256.Sum256(testenv.Must(os.ReadFile(path))(f.t)))
		}
		state[strings.TrimPrefix(path, f.dir)] = info.Mode().String() + " " + content
		return nil
	}))
	return state
}

func differences(got, want map[string]string) (lines []string) {
	all := maps.Clone(got)
	maps.Copy(all, want)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if got[path] != want[path] {
			lines = append(lines, fmt.Sprintf("%q is %q, want %q", path, got[path], want[path]))
		}
	}
	return lines
}

func (f *fixture) wantState(want map[string]string) {
	f.t.Helper()
	if wrong := differences(f.state(), want); len(wrong) > 0 {
		f.t.Fatal(strings.Join(wrong, "\n"))
	}
}

func wantEqual[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// intercepted lets a test come between the service and its guests.
type intercepted struct {
	Sandboxes
	tap func(l *link.Link, work func(*link.Link) error) error
}

func (s intercepted) WithReader(ctx context.Context, p store.Project, work func(*link.Link) error) error {
	return s.Sandboxes.WithReader(ctx, p, func(l *link.Link) error { return s.tap(l, work) })
}

func (s intercepted) WithWriter(ctx context.Context, p store.Project, work func(*link.Link) error) error {
	return s.Sandboxes.WithWriter(ctx, p, func(l *link.Link) error { return s.tap(l, work) })
}

// sh runs a script in the project, as a user on the host would. It uses none of this machine's git settings.
func (f *fixture) sh(script string) string {
	f.t.Helper()
	out, err := f.try(script)
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func (f *fixture) try(script string) (string, error) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = f.dir, []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_TEMPLATE_DIR=", "GIT_CONFIG_COUNT=3",
		"GIT_CONFIG_KEY_0=user.name", "GIT_CONFIG_VALUE_0=a", "GIT_CONFIG_KEY_1=user.email", "GIT_CONFIG_VALUE_1=a@example.com",
		"GIT_CONFIG_KEY_2=init.defaultBranch", "GIT_CONFIG_VALUE_2=main",
	}
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (f *fixture) dryRun(id string) protocol.Restored {
	f.t.Helper()
	return testenv.Must(f.Restore(f.t.Context(), f.by, id, protocol.Restore{DryRun: true}))(f.t)
}

// turn runs work as an agent's turn, and returns the checkpoint from before it.
func (f *fixture) turn(work func()) protocol.Checkpoint {
	f.t.Helper()
	testenv.Must(f.BeginTurn(f.t.Context(), f.by, "a conversation", "a prompt"))(f.t)
	id := f.timeline().Checkpoints[0].ID
	work()
	testenv.Check(f.t, f.EndTurn(f.t.Context(), f.by, "a conversation", false))
	return testenv.Must(f.Detail(f.t.Context(), f.by.Project.ID, id))(f.t).Checkpoint
}

// appender is a program that holds a file open.
type appender struct {
	pid  int
	in   io.Writer
	acks *bufio.Reader
}

func (f *fixture) startAppender(path, prelude string) *appender {
	cmd := exec.Command("sh", "-c", prelude+`exec 3>>"$0"; echo; while read -r line; do echo "$line" >&3; echo; done`, path)
	cmd.Dir = f.dir
	a := &appender{in: testenv.Must(cmd.StdinPipe())(f.t), acks: bufio.NewReader(testenv.Must(cmd.StdoutPipe())(f.t))}
	testenv.Check(f.t, cmd.Start())
	f.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	a.pid = cmd.Process.Pid
	testenv.Must(a.acks.ReadByte())(f.t)
	return a
}

// append has the program write a line, and reports whether it acknowledged the write.
func (a *appender) append(line string) bool {
	_, _ = fmt.Fprintln(a.in, line)
	_, err := a.acks.ReadByte()
	return err == nil
}
