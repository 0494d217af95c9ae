// Package project decides which folders are projects, and whose. It looks at
// their paths and never inside them.
package project

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/fair"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxProjects bounds one user's projects, removed ones included.
	maxProjects = 1000
	// maxName is the limit in protocol.NewProject's schema.
	maxName = 128
)

// Store is where projects are kept.
type Store interface {
	ProjectRecords(ctx context.Context) ([]store.ProjectRecord, error)
	SaveProject(ctx context.Context, p store.ProjectRecord) error
	RemoveProject(ctx context.Context, id string) error
	ProjectInReceipts(ctx context.Context, id string) (store.Project, error)
}

// Hooks are a service's subscription to the lifecycle of every project. Any of them may be nil.
type Hooks struct {
	// Vacated runs when a project has been removed or has a new path, while nothing can start on it.
	Vacated func(projectID string)
	// Purge deletes what the service stores for a project. After an error the project stays listed as removed.
	Purge func(projectID string) error
	// Purged runs after the project's record and rules have been deleted.
	Purged func(projectID string)
}

// Sessions are what works in the projects' folders.
type Sessions interface {
	// Vacate returns once no container has the project's folder. Running sessions
	// are stopped for the reason given; with no reason they make it refuse.
	Vacate(ctx context.Context, p store.Project, reason string) error
	// RemoveAll removes the sessions of a project that is vacant.
	RemoveAll(ctx context.Context, p store.Project) error
	// Follow gives the sessions of a project that is vacant its new path and name.
	Follow(p store.Project)
}

// Rules says which folders can be projects, and how to tell them apart.
type Rules struct {
	// Admit returns the real path of an existing folder, or refuses it.
	Admit     func(path string) (string, error)
	Protected []Protected
	// Identify is spec.Identify, for a path that is managed or has been admitted.
	Identify func(path string) (string, error)
	// Beside lists the paths where a folder that has left a path is looked for.
	Beside func(path string) []string
	// Workspaces holds the homes, and the folders that Carrel makes.
	Workspaces workspace.Storage
	// Operator is the user who gets the stored folders and homes that have no record.
	Operator string
}

// Registry holds every project. Its refusals are *protocol.Error.
type Registry struct {
	db       Store
	rules    Rules
	now      func() time.Time
	sessions Sessions
	hooks    []Hooks
	// userLocks admits one change at a time to each user's projects.
	userLocks *fair.Semaphore

	// writeMu is held across each write to the store, and by whoever changes projects. Lookups need only mu, and never wait for the disk.
	writeMu sync.Mutex
	// purged holds the projects that this server has purged. writeMu guards it.
	purged map[string]bool

	mu       sync.Mutex
	projects []store.ProjectRecord
	// changing holds the projects that are being moved or removed. Nothing starts on those.
	changing map[string]bool
}

// Open loads the projects. One that has the name of an older one gets a number.
func Open(ctx context.Context, db Store, rules Rules, now func() time.Time) (*Registry, error) {
	projects, err := db.ProjectRecords(ctx)
	if err != nil {
		return nil, err
	}
	r := &Registry{
		db: db, rules: rules, now: now, sessions: noSessions{}, projects: projects,
		changing: map[string]bool{}, purged: map[string]bool{}, userLocks: fair.New(math.MaxInt),
	}
	seen := map[[2]string]bool{}
	for _, p := range slices.Clone(projects) {
		if p.Removed() {
			continue
		}
		if seen[[2]string{p.User, p.Name}] {
			p.Name = r.freeName(p, p.Name)
			if err := r.save(ctx, p); err != nil && !store.IsFull(err) { // A full disk must not keep the server down.
				return nil, err
			}
		}
		seen[[2]string{p.User, p.Name}] = true
	}
	return r, nil
}

// Attach names the sessions that changes to projects affect. It must precede any change.
func (r *Registry) Attach(sessions Sessions) { r.sessions = sessions }

// Subscribe adds a service's hooks. It must precede any change.
func (r *Registry) Subscribe(hooks Hooks) { r.hooks = append(r.hooks, hooks) }

func (r *Registry) announceVacated(projectID string) {
	for _, h := range r.hooks {
		if h.Vacated != nil {
			h.Vacated(projectID)
		}
	}
}

type noSessions struct{}

func (noSessions) Vacate(context.Context, store.Project, string) error { return nil }
func (noSessions) RemoveAll(context.Context, store.Project) error      { return nil }
func (noSessions) Follow(store.Project)                                {}

// beginChange keeps new sessions and containers off a project until end is called.
func (r *Registry) beginChange(id string) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changing[id] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.changing, id)
	}
}

// save stores a new or changed project, unless its folder overlaps another's.
func (r *Registry) save(ctx context.Context, p store.ProjectRecord) error {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	if old, found := r.record(p.ID); !found || old.Removed() || old.Workspace != p.Workspace {
		if err := r.checkOverlap(p); err != nil {
			return err
		}
	}
	if err := r.db.SaveProject(context.WithoutCancel(ctx), p); err != nil {
		return err
	}
	r.put(p)
	return nil
}

func (r *Registry) record(id string) (store.ProjectRecord, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if at := r.index(id); at >= 0 {
		return r.projects[at], true
	}
	return store.ProjectRecord{}, false
}

// put adds or replaces a record in memory. The caller must hold r.writeMu.
func (r *Registry) put(p store.ProjectRecord) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if at := r.index(p.ID); at >= 0 {
		r.projects[at] = p
	} else {
		r.projects = append(r.projects, p)
	}
}

// Receipt adds a project to a receipt of a change to it. A change that failed part of the way says so.
func Receipt(receipt protocol.Receipt, p store.Project, failure error) protocol.Receipt {
	receipt.Detail["project"], receipt.Detail["path"] = p.ID, p.Workspace.Location()
	if failure != nil {
		receipt.Reason += ", and it did not finish"
	}
	return receipt
}

// index needs r.mu.
func (r *Registry) index(id string) int {
	return slices.IndexFunc(r.projects, func(p store.ProjectRecord) bool { return p.ID == id })
}

func (r *Registry) checkOverlap(p store.ProjectRecord) error {
	if p.Removed() || r.managed(p.Project) {
		return nil
	}
	for _, other := range r.filter(func(store.ProjectRecord) bool { return true }) {
		switch {
		case other.Removed() || other.ID == p.ID || !contains(other.Workspace.Location(), p.Workspace.Location()) && !contains(p.Workspace.Location(), other.Workspace.Location()):
		case other.User != p.User:
			return protocol.Errorf(protocol.CodeConflict, "%q overlaps another user's project, and projects never nest", p.Workspace.Location())
		default:
			return protocol.Errorf(protocol.CodeConflict,
				`%q overlaps the project at %q, and projects never nest. `+
					`Open that one, or remove it with "carrel project rm %s", which deletes no file`,
				p.Workspace.Location(), other.Workspace.Location(), other.ID)
		}
	}
	return nil
}

func (r *Registry) managed(p store.Project) bool { return p.Workspace == r.rules.Workspaces.New(p.ID) }

// freeName returns name, with a number if another of the user's projects has it.
func (r *Registry) freeName(p store.ProjectRecord, name string) string {
	taken := map[string]bool{}
	for _, other := range r.List(p.User) {
		if other.ID != p.ID {
			taken[other.Name] = true
		}
	}
	free := name
	for n := 2; taken[free]; n++ {
		free = fmt.Sprintf("%.*s-%d", maxName-len("-1000"), name, n)
	}
	return free
}

func (r *Registry) filter(keep func(store.ProjectRecord) bool) []store.ProjectRecord {
	r.mu.Lock()
	defer r.mu.Unlock()
	var kept []store.ProjectRecord
	for _, p := range r.projects {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// owned returns a user's projects, removed ones included, oldest first.
func (r *Registry) owned(user string) []store.ProjectRecord {
	return r.filter(func(p store.ProjectRecord) bool { return p.User == user })
}

func active(records []store.ProjectRecord) (projects []store.Project) {
	for _, p := range records {
		if !p.Removed() {
			projects = append(projects, p.Project)
		}
	}
	return projects
}

// All returns every user's projects, oldest first. Like List, Has, At and Find, it leaves out removed ones.
func (r *Registry) All() []store.Project {
	return active(r.filter(func(store.ProjectRecord) bool { return true }))
}

// List returns a user's projects, oldest first.
func (r *Registry) List(user string) []store.Project { return active(r.owned(user)) }

// Has reports whether path is exactly some project's folder.
func (r *Registry) Has(path string) bool {
	return len(r.filter(func(p store.ProjectRecord) bool { return p.Workspace.Location() == path && !p.Removed() })) > 0
}

// leadsTo returns a test of whether a path, if it is absolute, resolves to a project's.
func leadsTo(path string) func(store.Project) bool {
	if !filepath.IsAbs(path) {
		return func(store.Project) bool { return false }
	}
	// In production the server cannot see project folders, and the name
	// alone decides.
	resolved, _ := filepath.EvalSymlinks(path)
	return func(p store.Project) bool {
		return p.Workspace.Location() == filepath.Clean(path) || p.Workspace.Location() == resolved
	}
}

// At returns the user's project that an absolute path resolves to.
func (r *Registry) At(user, path string) (store.Project, bool) {
	projects := r.List(user)
	if at := slices.IndexFunc(projects, leadsTo(path)); at >= 0 {
		return projects[at], true
	}
	return store.Project{}, false
}

// Find returns the user's project with this id, path or name.
func (r *Registry) Find(user, key string) (store.Project, error) {
	p, err := r.findActive(user, key)
	return p.Project, err
}

func (r *Registry) findActive(user, key string) (store.ProjectRecord, error) {
	matches := r.matching(user, key)
	if at := slices.IndexFunc(matches, func(p store.ProjectRecord) bool { return !p.Removed() }); at >= 0 {
		return matches[at], nil
	} else if len(matches) > 0 {
		return store.ProjectRecord{}, protocol.Errorf(protocol.CodeNotFound,
			`the project %.200q was removed: see "carrel project ls --removed"`, key)
	}
	return store.ProjectRecord{}, noProject(key)
}

// FindAny is Find, among removed projects too. It refuses a key that fits several, since it leads to a purge.
func (r *Registry) FindAny(ctx context.Context, user, key string) (store.ProjectRecord, error) {
	r.adoptStranded(ctx)
	switch matches := r.matching(user, key); len(matches) {
	case 0:
		return store.ProjectRecord{}, noProject(key)
	case 1:
		return matches[0], nil
	default:
		return store.ProjectRecord{}, protocol.Errorf(protocol.CodeConflict,
			`%.200q fits %d projects, counting removed ones: give an id from "carrel project ls", with or without --removed`,
			key, len(matches))
	}
}

// matching returns the user's project with this id, else those at this path, else those of this name.
func (r *Registry) matching(user, key string) (matches []store.ProjectRecord) {
	for _, fits := range []func(store.Project) bool{
		func(p store.Project) bool { return p.ID == key }, leadsTo(key), func(p store.Project) bool { return p.Name == key },
	} {
		if matches = r.filter(func(p store.ProjectRecord) bool { return p.User == user && fits(p.Project) }); len(matches) > 0 {
			break
		}
	}
	return matches
}

func noProject(key string) error {
	return protocol.Errorf(protocol.CodeNotFound, `you have no project %.200q: see "carrel project ls"`, key)
}

// Describe returns a project as clients see it.
func Describe(p store.Project) protocol.Project {
	return protocol.Project{ID: p.ID, Name: p.Name, Path: p.Workspace.Location(), Managed: filepath.Base(p.Workspace.Location()) == p.ID, CreatedAt: p.CreatedAt}
}

// DescribeRecord is Describe, with when the project was removed and whether its folder is in its place.
func (r *Registry) DescribeRecord(p store.ProjectRecord) protocol.Project {
	described := Describe(p.Project)
	if p.Removed() {
		described.RemovedAt = &p.RemovedAt
	}
	if described.Managed && !r.managed(p.Project) {
		// The folder was taken out of the data folder, or all of that has moved. Only then does a purge delete files.
		identity, err := r.rules.Identify(r.rules.Workspaces.New(p.ID).Location())
		described.Managed = identity != "" || err != nil
	}
	described.Folder, _, _ = r.look(p) // What cannot be seen is not known to be out of place.
	return described
}

// Records returns a user's projects that are removed, or those that are not, oldest first.
func (r *Registry) Records(ctx context.Context, user string, removed bool) []store.ProjectRecord {
	if removed {
		r.adoptStranded(ctx)
	}
	return r.filter(func(p store.ProjectRecord) bool { return p.User == user && p.Removed() == removed })
}

func (r *Registry) timestamp() time.Time { return r.now().UTC().Truncate(time.Millisecond) }
