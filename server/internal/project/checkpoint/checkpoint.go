// Package checkpoint keeps earlier states of projects, out of their sandboxes' reach, and
// puts them back. Each project has a database of its own. Refusals are *protocol.Error.
package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/fair"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// Folder holds the databases, in the server's state folder, as PROJECT.db.
	Folder = "checkpoints"
	// Settle is the usual Options.Settle: the coarsest clock that a file system has.
	Settle = 2 * time.Second
	// timeout bounds a checkpoint, and a restore.
	timeout = time.Hour
	// maxHeavy bounds the captures that hold many listings at once.
	maxHeavy = 2
)

// Sandboxes reach the projects' files.
type Sandboxes interface {
	// Reading runs work on the link to a sandbox of the project, or else to a helper.
	Reading(ctx context.Context, p store.Project, work func(*link.Link) error) error
	// Restoring runs work on the link to a helper that can change the project's files.
	Restoring(ctx context.Context, p store.Project, work func(*link.Link) error) error
	// WithExclusive runs work while the project's sandboxes are paused.
	WithExclusive(ctx context.Context, p store.Project, work func() error) error
	// Links has an entry for each of the project's sessions that has a sandbox. It is nil for one that is out of reach.
	Links(project string) map[string]*link.Link
	// StopSession ends all programs of a session.
	StopSession(ctx context.Context, id, reason string) error
	// Awake lists the projects whose files a sandbox may be changing.
	Awake() []store.Project
}

// Receipts is the audit log.
type Receipts interface {
	Record(protocol.Receipt) error
	Fold(protocol.Receipt)
}

// Options are a Service's settings and collaborators.
type Options struct {
	StateDir string
	Settings config.Checkpoints
	Disk     config.Disk
	// Settle is how long after a change a file's times are not relied on.
	Settle    time.Duration
	Sandboxes Sandboxes
	Receipts  Receipts
	Log       *slog.Logger
	Now       func() time.Time
}

// Service takes, compares and restores checkpoints.
type Service struct {
	Options
	heavy *fair.Semaphore
	// ctx ends at Close, and is that of all that writes.
	ctx    context.Context
	cancel context.CancelFunc
	// open is held for reading while a database is.
	open sync.RWMutex

	mu       sync.Mutex
	projects map[string]*project

	// lending is held while the spare room is made, or is in use.
	lending sync.Mutex
}

// New returns a Service that takes no checkpoint by itself until it runs.
func New(opts Options) *Service {
	s := &Service{Options: opts, heavy: fair.New(maxHeavy), projects: map[string]*project{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close breaks off all work, and waits for that.
func (s *Service) Close() {
	s.cancel()
	s.open.Lock()
	defer s.open.Unlock()
}

func newReceipt(by identity.Caller, action, verdict, reason, id string) protocol.Receipt {
	receipt := by.Receipt(action, verdict, reason)
	receipt.Detail["project"], receipt.Detail["checkpoint"] = by.Project.ID, id
	return receipt
}

// project is what is known of one beside its database.
type project struct {
	path string
	// turn holds a token during each write.
	turn chan struct{}
	// opening keeps two from making the database at once.
	opening sync.Mutex
	// deleting keeps expiry, which would make the database again, apart from Forget.
	deleting sync.Mutex

	mu        sync.Mutex
	restoring bool
	// giveWay breaks off the write in progress, if that may be done.
	giveWay context.CancelCauseFunc
	trouble string
}

func (s *Service) project(id string) *project {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.projects[id] == nil {
		s.projects[id] = &project{path: filepath.Join(s.StateDir, Folder, id+".db"), turn: make(chan struct{}, 1)}
	}
	return s.projects[id]
}

var errRestoring = protocol.Errorf(protocol.CodeConflict, "the project is being restored: try again when that has ended")

// beginRestore clears the way, so that no sandbox can hold a restore up.
func (p *project) beginRestore() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.restoring {
		return false
	}
	if p.restoring = true; p.giveWay != nil {
		p.giveWay(errRestoring)
	}
	return true
}

func (p *project) endRestore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.restoring = false
}

// reading runs work on the database as it is at one moment.
func (s *Service) reading(ctx context.Context, p *project, work func(*database) error) error {
	s.open.RLock()
	defer s.open.RUnlock()
	if err := errors.Join(s.ctx.Err(), os.MkdirAll(filepath.Dir(p.path), 0o700)); err != nil {
		return err
	}
	p.opening.Lock()
	d, err := openDatabase(ctx, p.path)
	p.opening.Unlock()
	if err != nil {
		return err
	}
	defer d.close()
	return work(d)
}

// writing runs work in its turn. The context bounds only the wait for that.
func (s *Service) writing(ctx context.Context, p *project, isRestore bool, work func(*database) error) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	defer time.AfterFunc(timeout, func() { cancel(protocol.Errorf(protocol.CodeUnavailable, "it took over an hour")) }).Stop()
	p.mu.Lock()
	if p.giveWay = cancel; isRestore {
		p.giveWay = nil
	} else if p.restoring {
		cancel(errRestoring)
	}
	p.mu.Unlock()
	err := s.reading(ctx, p, work)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// explain returns what a user may see of an error, and logs the rest.
func (s *Service) explain(err error) *protocol.Error {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return refusal
	} else if s.isFull(err) {
		return protocol.Errorf(protocol.CodeDiskFull, "the server's disk is full: delete some checkpoints, or have the operator make room")
	} else if errors.Is(err, store.ErrNewer) {
		return protocol.Errorf(protocol.CodeConflict, "the project's checkpoints are from a newer Carrel: upgrade it")
	} else if errors.Is(err, context.Canceled) {
		return protocol.Errorf(protocol.CodeUnavailable, "it was broken off")
	}
	s.Log.Error("checkpoints failed", "error", err)
	return protocol.Errorf(protocol.CodeInternal, "the server failed; its log says why")
}

// explained is explain, for an error that may be nil.
func (s *Service) explained(err error) error {
	if err == nil {
		return nil
	}
	return s.explain(err)
}

// Forget deletes the checkpoints of a project that is being purged.
func (s *Service) Forget(id string) (err error) {
	p := s.project(id)
	if p.beginRestore() {
		defer p.endRestore()
	}
	p.deleting.Lock()
	defer p.deleting.Unlock()
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	for _, suffix := range []string{"-wal", "-shm", ""} {
		if failure := os.Remove(p.path + suffix); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
