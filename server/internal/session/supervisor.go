// Package session keeps each session's sandbox in the state that its user
// asked for: it starts, adopts, restarts and stops them. Its refusals are
// *protocol.Error.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/base/fair"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/project"
	"github.com/carrel-dev/carrel/server/internal/project/disk"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxSessions bounds one user's sessions, running or not.
	maxSessions = 1000
	// A user may start launchBurst containers at once, and then one a second.
	launchBurst = 60
	minMemory   = int64(config.MinMemory)
)

// Store is where sessions are kept.
type Store interface {
	Sessions(ctx context.Context) ([]store.Session, error)
	SaveSession(ctx context.Context, s store.Session) error
	RemoveSession(ctx context.Context, id string) error
	SessionRemoved(ctx context.Context, name string) (bool, error)
	Sandboxes(ctx context.Context) ([]store.Sandbox, error)
	SaveSandbox(ctx context.Context, s store.Sandbox) error
	RemoveSandbox(ctx context.Context, id string) error
}

// Projects is the registry of projects.
type Projects interface {
	All() []store.Project
	Check(store.Project) error
	CheckCurrent(store.Project) error
	CheckReplaced(store.Project) error
	Attach(project.Sessions)
}

// Receipts is the audit log.
type Receipts interface {
	Record(protocol.Receipt) error
	Note(protocol.Receipt)
	Fold(protocol.Receipt)
}

// Egress is what lets a sandbox reach out.
type Egress interface {
	// Survey is for a new sandbox, before any of the user's code runs there.
	Survey(ctx context.Context, l *link.Link, image func() (string, error)) error
	// Attach is for each link, before it is used.
	Attach(l *link.Link, who approval.Asker) error
}

// Options are a Supervisor's settings and collaborators.
type Options struct {
	Runtime  sandbox.Runtime
	Store    Store
	Projects Projects
	Receipts Receipts
	// Egress may be nil, and sandboxes then reach nothing.
	Egress  Egress
	Sandbox config.Sandbox
	Limits  config.Sessions
	// MaxContainers is the socket proxy's cap, under which spares give way to sessions.
	MaxContainers int
	Disk          config.Disk
	// Disks may be nil only if Disk sets no limit.
	Disks disk.Disks
	// OnAgent, if set, hears of each change of an agent's state. It must not wait.
	OnAgent func(user, session string, state protocol.AgentState)
	Log     *slog.Logger
	Now     func() time.Time
}

// Supervisor owns every session.
type Supervisor struct {
	Options
	// Warden keeps projects within their disk limits.
	Warden *disk.Warden
	// ctx outlasts any request, so a caller that hangs up leaves no work
	// half done. It ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// creating is held for reading while a container may exist that owned
	// does not list yet.
	creating sync.RWMutex
	// stopping holds the sessions that are about to be stopped over a replaced folder.
	stopping sync.Map
	// These are the helpers that checkpoints have. The Warden has the others.
	readers, restorers *fair.Semaphore
	onLink             atomic.Pointer[func(context.Context, *Session, *link.Link)]

	mu       sync.Mutex
	closed   bool
	draining bool
	sessions []*Session               // Oldest first.
	byName   map[string]*Session      // By id and by alias.
	slots    map[*Session]bool        // Those that count as running.
	owned    map[string]bool          // Containers that are not orphans.
	mounted  map[string]store.Project // By container, for those that this server made.
	launches map[string]*rate.Limiter
	doors    map[string]*door // By project.
	spares   []*spare         // Oldest first.
}

// Open loads the sessions, adopts the sandboxes that still run, replaces those
// that do not, and removes containers that belong to no session.
func Open(ctx context.Context, opts Options) (*Supervisor, error) {
	records, err := opts.Store.Sessions(ctx)
	if err != nil {
		return nil, err
	}
	sandboxes, err := opts.Store.Sandboxes(ctx)
	if err != nil {
		return nil, err
	}
	sup := &Supervisor{
		Options: opts, byName: map[string]*Session{}, slots: map[*Session]bool{}, mounted: map[string]store.Project{},
		owned: map[string]bool{}, launches: map[string]*rate.Limiter{}, doors: map[string]*door{},
		readers: fair.New(spec.MaxHelpers / 4), restorers: fair.New(spec.MaxHelpers * 3 / 8),
	}
	opts.Projects.Attach(sup)
	sup.ctx, sup.cancel = context.WithCancel(context.WithoutCancel(ctx))
	sup.Warden = disk.New(disk.Options{Limits: opts.Disk, Disks: opts.Disks, Sandboxes: sup, Fold: opts.Receipts.Fold, Log: opts.Log, Now: opts.Now})
	projects := map[string]store.Project{}
	for _, p := range opts.Projects.All() {
		projects[p.ID] = p
	}
	for _, record := range records {
		s := sup.add(record, projects[record.Project])
		if record.Running {
			sup.slots[s], s.state = true, protocol.StateReconnecting
		}
	}
	found := map[*Session]*store.Sandbox{}
	for _, record := range sandboxes {
		if s := sup.byName[record.Session]; sup.slots[s] {
			found[s], sup.owned[record.Container] = &record, true
		}
	}
	sup.removeOrphans()
	for _, s := range sup.running() {
		s.resume(found[s])
	}
	sup.spawn(sup.patrol)
	sup.spawn(func() { sup.Warden.Run(sup.ctx) })
	return sup, nil
}

// Close lets go of every sandbox and leaves it running.
func (sup *Supervisor) Close() {
	sup.mu.Lock()
	sup.closed = true
	sup.mu.Unlock()
	for _, s := range sup.running() {
		s.flush()
	}
	sup.cancel()
	sup.tasks.Wait()
}

// spawn runs a task that Close waits for, unless it is too late for that.
func (sup *Supervisor) spawn(task func()) {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	if !sup.closed {
		sup.tasks.Go(task)
	}
}

// StopAll stops every session, and lets no other start. With keepAdopted it
// leaves the sandboxes that were running before Open, and says how many.
func (sup *Supervisor) StopAll(reason string, keepAdopted bool) (kept int, err error) {
	sup.mu.Lock()
	sup.draining = true
	sup.mu.Unlock()
	running := sup.running()
	errs := make([]error, len(running))
	var stops sync.WaitGroup
	stops.Go(func() { dropSpares(sup.sparesOf("")) })
	for i, s := range running {
		if b := s.currentBox(); keepAdopted && b != nil && b.adopted {
			kept++
			continue
		}
		stops.Go(func() { errs[i] = s.Stop(sup.ctx, reason) })
	}
	stops.Wait()
	return kept, errors.Join(errs...)
}

// add needs sup.mu, once the supervisor is shared.
func (sup *Supervisor) add(record store.Session, p store.Project) *Session {
	s := newSession(sup, record, p)
	sup.sessions = append(sup.sessions, s)
	sup.byName[s.ID] = s
	if s.Alias != "" {
		sup.byName[s.Alias] = s
	}
	return s
}

func (sup *Supervisor) forget(s *Session) {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	sup.sessions = slices.DeleteFunc(sup.sessions, func(other *Session) bool { return other == s })
	delete(sup.byName, s.ID)
	delete(sup.byName, s.Alias)
}

// Find returns any user's session by its id or alias, or nil.
func (sup *Supervisor) Find(name string) *Session {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	return sup.byName[name]
}

// Removed reports whether name belonged to a session that was removed. When the
// store cannot say, it did.
func (sup *Supervisor) Removed(name string) bool {
	removed, err := sup.Store.SessionRemoved(sup.ctx, name)
	return removed || err != nil
}

func (sup *Supervisor) filter(keep func(*Session) bool) []*Session {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(sup.sessions), func(s *Session) bool { return !keep(s) })
}

// All returns every user's sessions, oldest first.
func (sup *Supervisor) All() []*Session { return sup.filter(func(*Session) bool { return true }) }

// List returns a user's sessions, oldest first.
func (sup *Supervisor) List(user string) []*Session {
	return sup.filter(func(s *Session) bool { return s.Project.User == user })
}

func (sup *Supervisor) running() []*Session {
	return sup.filter(func(s *Session) bool { return sup.slots[s] })
}

// Request describes a new session.
type Request struct {
	Project store.Project
	// Alias is a second name that the caller chose, if any.
	Alias string
	Name  string
	// Memory is in bytes, or 0 for the operator's setting.
	Memory int64
}

// Create records a session and holds one of its user's running slots for it;
// the caller goes on to Start it. If the alias is in use, that session is
// returned instead, whoever's it is.
func (sup *Supervisor) Create(req Request) (*Session, error) {
	if err := sup.checkMemory(req.Memory); err != nil {
		return nil, err
	}
	sup.mu.Lock()
	defer sup.mu.Unlock()
	if s := sup.byName[req.Alias]; s != nil {
		return s, nil
	}
	// Under sup.mu, so that a project's removal either sees this session or refuses it.
	if err := sup.Projects.CheckCurrent(req.Project); err != nil {
		return nil, err
	}
	if removed, err := sup.Store.SessionRemoved(sup.ctx, req.Alias); err != nil {
		return nil, err
	} else if removed {
		return nil, errRemoved
	}
	if err := sup.checkSlot(req.Project.User); err != nil {
		return nil, err
	}
	owned, names := 0, map[string]bool{}
	for _, s := range sup.sessions {
		if s.Project.User == req.Project.User {
			owned++
			names[s.name] = true
		}
	}
	if owned >= maxSessions {
		return nil, protocol.Errorf(protocol.CodeLimit, `you have %d sessions, which is the limit: remove some with "carrel session rm"`, owned)
	}
	name := req.Project.Name
	for n := 2; names[name]; n++ {
		name = fmt.Sprintf("%s %d", req.Project.Name, n)
	}
	now := sup.Now().UTC().Truncate(time.Millisecond)
	record := store.Session{
		ID: ids.New(), Alias: req.Alias, Project: req.Project.ID, Name: cmp.Or(strings.TrimSpace(req.Name), name),
		Memory: req.Memory, ViewedAt: now, CreatedAt: now,
	}
	if err := sup.Store.SaveSession(sup.ctx, record); err != nil {
		return nil, err
	}
	s := sup.add(record, req.Project)
	sup.slots[s] = true
	return s, nil
}

var errRemoved = protocol.Errorf(protocol.CodeNotFound, "the session was removed")

func (sup *Supervisor) checkMemory(memory int64) error {
	if ceiling := int64(sup.Sandbox.MaxMemory); memory != 0 && (memory < minMemory || memory > ceiling) {
		return protocol.Errorf(protocol.CodeInvalid, "memory must be from %d to %d MiB, not %d MiB; the operator sets the ceiling as sandbox.max_memory",
			minMemory>>20, ceiling>>20, memory>>20)
	}
	return nil
}

// checkSlot needs sup.mu.
func (sup *Supervisor) checkSlot(user string) error {
	if sup.draining {
		return protocol.Errorf(protocol.CodeUnavailable, "the server is shutting down")
	}
	running := 0
	for s := range sup.slots {
		if s.Project.User == user {
			running++
		}
	}
	if running >= sup.Limits.MaxRunning {
		return protocol.Errorf(protocol.CodeSessionLimit, "you are at your limit of running sessions (%d): stop one first", running)
	}
	return nil
}

func (sup *Supervisor) takeSlot(s *Session) error {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	if !sup.slots[s] || sup.draining {
		if err := sup.checkSlot(s.Project.User); err != nil {
			return err
		}
		sup.slots[s] = true
	}
	return nil
}

func (sup *Supervisor) freeSlot(s *Session) {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	delete(sup.slots, s)
}

// allowLaunch applies the limit on container creation.
func (sup *Supervisor) allowLaunch(user string) error {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	if sup.launches[user] == nil {
		sup.launches[user] = rate.NewLimiter(rate.Every(time.Second), launchBurst)
	}
	if sup.launches[user].AllowN(sup.Now(), 1) {
		return nil
	}
	return &protocol.Error{Code: protocol.CodeRateLimited, Message: "you are starting sandboxes too quickly: retry in 1s", RetryAfterMS: 1000}
}
