//go:build linux

// Package git runs the sandbox's git on the project, with arguments and no shell.
package git

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxReaders bounds the requests that read at once. One more may write.
	maxReaders = 2
	// maxComplaint is how much is kept of what git says of a failure.
	maxComplaint = 4 << 10
	// grace is how long git has to remove its locks before it is killed.
	grace = 2 * time.Second
)

var errNoGit = protocol.Errorf(protocol.CodeUnavailable, "The sandbox's image has no git.")

// Options say where and how git runs.
type Options struct {
	Processes *process.Table
	Dir       string
	Env       []string
}

// Repo is the repository of a project, whether or not there is one yet.
type Repo struct {
	options          Options
	readers, writers chan struct{}

	mu sync.Mutex
	// commits can end each commit that runs or waits for its turn.
	commits map[context.Context]context.CancelCauseFunc
}

// New returns a Repo. It does no work until it is asked.
func New(options Options) *Repo {
	// Git's complaints are told apart by their English.
	options.Env = slices.Concat(options.Env, []string{
		"LANGUAGE=en", "NO_COLOR=1", "TERM=dumb", "GIT_TERMINAL_PROMPT=0", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(options.Dir),
	})
	return &Repo{
		options: options, readers: make(chan struct{}, maxReaders), writers: make(chan struct{}, 1),
		commits: map[context.Context]context.CancelCauseFunc{},
	}
}

// job is one request, once it has its turn.
type job struct {
	Options
	ctx  context.Context
	root *os.Root
	// cpu is what its runs of git have used.
	cpu time.Duration
}

// inTurn runs work when one of the slots is free. The timeout includes the wait.
func (r *Repo) inTurn(ctx context.Context, slots chan struct{}, timeout time.Duration, work func(*job) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		protocol.Errorf(protocol.CodeUnavailable, "Git did not finish within %.0f seconds, and was stopped. Try it in a terminal.", timeout.Seconds()))
	defer cancel()
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), errStopped) {
			return errStopped
		}
		return protocol.Errorf(protocol.CodeUnavailable, "Git is still busy with an earlier request, such as a commit. Try again when that ends.")
	}
	root, err := os.OpenRoot(r.options.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = work(&job{Options: r.options, ctx: ctx, root: root})
	if failed, ok := errors.AsType[*failure](err); ok {
		return failed.refusal()
	}
	return err
}

// failure is a run of git that ended with a status other than 0.
type failure struct {
	status int
	said   string
}

func (f *failure) Error() string {
	return cmp.Or(strings.TrimPrefix(strings.TrimSpace(f.said), "fatal: "), fmt.Sprintf("it ended with status %d", f.status))
}

func (f *failure) refusal() *protocol.Error {
	switch {
	case strings.Contains(f.said, "index.lock': File exists"):
		return protocol.Errorf(protocol.CodeConflict, "Another git is using the repository, or one that crashed left .git/index.lock behind. Try again in a moment.")
	case strings.Contains(f.said, "No space left on device"):
		return protocol.Errorf(protocol.CodeDiskFull, "Git failed, because the disk is full.")
	}
	return protocol.Errorf(protocol.CodeConflict, "Git failed: %v", f)
}

// tail keeps the last bytes that it is given.
type tail struct {
	limit int
	kept  []byte
	cut   bool
}

func (t *tail) add(p []byte) {
	t.kept = append(t.kept, p...)
	if extra := len(t.kept) - t.limit; extra > 0 {
		t.kept, t.cut = t.kept[extra:], true
	}
}

func (t *tail) String() string { return strings.ToValidUTF8(string(t.kept), "\uFFFD") }

// plain starts every command but a commit, whose hooks would inherit it. Paths
// are literal, no index is refreshed, and no daemon or thread is started.
var plain = []string{"--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.preloadIndex=false"}

// stream runs git, and passes its output to emit.
func (j *job) stream(stdin []byte, emit func([]byte), args ...string) error {
	said := tail{limit: maxComplaint}
	status, err := j.run(slices.Concat(plain, args), stdin, emit, said.add)
	if err == nil && status != 0 {
		return &failure{status, said.String()}
	}
	return err
}

// do runs git for its effect.
func (j *job) do(stdin []byte, args ...string) error {
	return j.stream(stdin, func([]byte) {}, args...)
}

// read returns the first MaxDiffSide bytes of git's output.
func (j *job) read(args ...string) ([]byte, error) {
	var out bytes.Buffer
	err := j.stream(nil, func(p []byte) { out.Write(p[:min(len(p), protocol.MaxDiffSide-out.Len())]) }, args...)
	return out.Bytes(), err
}

// line is read, less the last newline.
func (j *job) line(args ...string) (string, error) {
	out, err := j.read(args...)
	return strings.TrimSuffix(string(out), "\n"), err
}

// run returns git's exit status. With a nil stderr, stdout gets both in order.
func (j *job) run(args []string, stdin []byte, stdout, stderr func([]byte)) (int, error) {
	if j.ctx.Err() != nil {
		return 0, context.Cause(j.ctx)
	}
	pipes, err := process.NewPipes()
	if err != nil {
		return 0, err
	}
	defer pipes.CloseOurs()
	spec := process.Spec{Argv: append([]string{"git"}, args...), Dir: j.Dir, Env: j.Env, Stdio: pipes.Theirs}
	if stderr == nil {
		spec.Stdio[2] = spec.Stdio[1]
	}
	child, refused := j.Processes.Start(spec)
	pipes.CloseTheirs()
	if refused != nil && refused.ExitCode == 127 {
		return 0, errNoGit
	} else if refused != nil {
		return 0, refused.Reason
	}

	var moving sync.WaitGroup
	moving.Go(func() {
		_, _ = pipes.Ours[0].Write(stdin)
		_ = pipes.Ours[0].Close()
	})
	moving.Go(func() { pipes.Ours[1].Output(child, process.PipeCapacity, stdout) })
	if stderr != nil {
		moving.Go(func() { pipes.Ours[2].Output(child, process.PipeCapacity, stderr) })
	}
	select {
	case <-child.Done():
	case <-j.ctx.Done():
		err = context.Cause(j.ctx)
		child.Signal(syscall.SIGTERM)
		defer time.AfterFunc(grace, func() { child.Signal(syscall.SIGKILL) }).Stop()
	}
	j.cpu += child.CPUTime()
	_ = pipes.Ours[0].Close()
	moving.Wait()
	return child.Wait(), err
}
