//go:build linux

// Package files reads, changes, searches and watches the files of a project.
//
// A folder is only ever opened by os.Root, or by one name from a folder that is
// open already, with O_NOFOLLOW. So no change that races with an operation can
// lead it out of the project. Paths are in the wire's form, and errors are
// *protocol.Error.
package files

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxBlocking bounds the calls to the disk that are under way at once,
	// since each takes one of the guest's few threads.
	maxBlocking = 3
	// chunkSize is how much content moves in one turn at the disk.
	chunkSize = 64 << 10
	// restTime is how long after heavy work its memory is given back.
	restTime = 30 * time.Second
)

// Workspace is a project's folder. It holds nothing open while it is not in use.
type Workspace struct {
	dir      string
	turns    chan struct{}
	notifier notifier
	// rename is renameat2, but for tests that race with it or refuse its flags.
	rename func(fromDir int, from string, toDir int, to string, flags uint) error
	// flagsTrusted holds, by device, whether a file system can be given rename's flags.
	flagsTrusted sync.Map
	// commitMu makes one save at a time check and replace its file.
	commitMu sync.Mutex
	// changes counts the changes that are known to have been made.
	changes atomic.Int64

	// finding and searching bound the requests that walk the project.
	finding, searching     chan struct{}
	index                  atomic.Pointer[index]
	cheapIndex, trustIndex time.Duration
	// archived counts the entries that zips in progress hold.
	archived atomic.Int64

	restMu sync.Mutex
	rest   *time.Timer
}

// New returns the workspace at dir, which is absolute.
func New(dir string) *Workspace {
	return &Workspace{
		dir: dir, turns: make(chan struct{}, maxBlocking), rename: unix.Renameat2,
		notifier: notifier{limit: maxNotified},
		finding:  make(chan struct{}, 1), searching: make(chan struct{}, maxSearches), cheapIndex: cheapIndex, trustIndex: trustIndex,
	}
}

// disk runs work that may block on the disk, in its turn. Work must not wait for
// the link or call disk. A long job takes many short turns, so none waits long.
func (w *Workspace) disk(work func() error) error {
	w.turns <- struct{}{}
	defer func() { <-w.turns }()
	return work()
}

// release closes or removes something, in a turn at the disk.
func (w *Workspace) release(close func() error) { _ = w.disk(close) }

// worked notes the end of work that may have used much memory.
func (w *Workspace) worked() {
	w.restMu.Lock()
	defer w.restMu.Unlock()
	if w.rest == nil {
		w.rest = time.AfterFunc(restTime, freeMemory)
	}
	w.rest.Reset(restTime)
}

// freeMemory keeps clear of forks. A collection waits for a forking thread, which
// a sibling can hold up.
func freeMemory() {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	debug.FreeOSMemory()
}
