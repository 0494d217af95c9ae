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
	// maxReaders bounds the read-only requests that run at once. One request that writes may run beside them.
	maxReaders = 2
	// maxStderr is how many bytes of git's error output are kept.
	maxStderr = 4 << 10
	// termGrace is how long git has to remove its locks before it is killed.
	termGrace = 2 * time.Second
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
	// commits holds the cancel function of each commit that is running or queued.
	commits map[context.Context]context.CancelCauseFunc
}

// New returns a Repo. It does not run git or touch the disk.
func New(options Options) *Repo {
	// Git's errors are recognised by their English text.
	options.Env = slices.Concat(options.Env, []string{
		"LANGUAGE=en", "NO_COLOR=1", "TERM=dumb", "GIT_TERMINAL_PROMPT=0", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(options.Dir),
	})
	return &Repo{
		options: options, readers: make(chan struct{}, maxReaders), writers: make(chan struct{}, 1),
		commits: map[context.Context]context.CancelCauseFunc{},
	}
}

// job is one request that is running.
type job struct {
	Options
	ctx  context.Context
	root *os.Root
	// cpu is the CPU time that the job's git processes have used.
	cpu time.Duration
}

// runJob runs work once it has acquired the semaphore slots. The timeout includes the wait.
func (r *Repo) runJob(ctx context.Context, slots chan struct{}, timeout time.Duration, work func(*job) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, protocol.Errorf(protocol.CodeUnavailable,
		"Git did not finish within %.0f seconds, and was stopped. Try it in a terminal.", timeout.Seconds()))
	defer cancel()
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), errStopped) {
			return errStopped
		}
		return protocol.Errorf(protocol.CodeUnavailable,
			"Git is still busy with an earlier request, such as a commit. Try again when that ends.")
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
	status  int
	message string
}

func (f *failure) Error() string {
	return cmp.Or(strings.TrimPrefix(strings.TrimSpace(f.message), "fatal: "), fmt.Sprintf("it ended with status %d", f.status))
}

func (f *failure) refusal() *protocol.Error {
	switch {
	case strings.Contains(f.message, "index.lock': File exists"):
		return protocol.Errorf(protocol.CodeConflict,
			"Another git is using the repository, or one that crashed left .git/index.lock behind. Try again in a moment.")
	case strings.Contains(f.message, "No space left on device"):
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

// globalFlags go before every command except a commit, whose hooks would inherit them. They make paths
// literal, and keep git from refreshing the index or starting a daemon or threads.
var globalFlags = []string{"--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.preloadIndex=false"}

// stream runs git, and passes its output to emit.
func (j *job) stream(stdin []byte, emit func([]byte), args ...string) error {
	message := tail{limit: maxStderr}
	status, err := j.run(slices.Concat(globalFlags, args), stdin, emit, message.add)
	if err == nil && status != 0 {
		return &failure{status, message.String()}
	}
	return err
}

// do runs git, and discards its output.
func (j *job) do(stdin []byte, args ...string) error {
	return j.stream(stdin, func([]byte) {}, args...)
}

// read returns the first MaxDiffSide bytes of git's output.
func (j *job) read(args ...string) ([]byte, error) {
	var out bytes.Buffer
	err := j.stream(nil, func(p []byte) { out.Write(p[:min(len(p), protocol.MaxDiffSide-out.Len())]) }, args...)
	return out.Bytes(), err
}

// line is like read, but drops the final newline.
func (j *job) line(args ...string) (string, error) {
	out, err := j.read(args...)
	return strings.TrimSuffix(string(out), "\n"), err
}

// run runs git, and returns its exit status. If stderr is nil, stdout gets both outputs in order.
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
	}
	if refused != nil {
		return 0, refused.Reason
	}

	var copying sync.WaitGroup
	copying.Go(func() {
		_, _ = pipes.Ours[0].Write(stdin)
		_ = pipes.Ours[0].Close()
	})
	copying.Go(func() { pipes.Ours[1].Output(child, process.PipeCapacity, stdout) })
	if stderr != nil {
		copying.Go(func() { pipes.Ours[2].Output(child, process.PipeCapacity, stderr) })
	}
	select {
	case <-child.Done():
	case <-j.ctx.Done():
		err = context.Cause(j.ctx)
		child.Signal(syscall.SIGTERM)
		defer time.AfterFunc(termGrace, func() { child.Signal(syscall.SIGKILL) }).Stop()
	}
	j.cpu += child.CPUTime()
	_ = pipes.Ours[0].Close()
	copying.Wait()
	return child.Wait(), err
}
