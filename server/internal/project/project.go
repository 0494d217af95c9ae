// Package project decides which folders are projects, and whose. It looks at
// their paths and never inside them.
package project

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/internal/ids"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxProjects bounds one user's projects.
const maxProjects = 1000

// Store is where projects are kept.
type Store interface {
	Projects(ctx context.Context) ([]store.Project, error)
	AddProject(ctx context.Context, p store.Project) error
	RemoveProject(ctx context.Context, id string) error
}

// Rules says which folders can be projects.
type Rules struct {
	// Managed returns the folder that the socket proxy makes for a project.
	Managed func(id string) string
	// Admit returns the real path of an existing folder, or refuses it.
	Admit     func(path string) (string, error)
	Protected []Protected
}

// Registry holds every project. Its refusals are *protocol.Error.
type Registry struct {
	db    Store
	rules Rules
	now   func() time.Time

	mu       sync.Mutex
	projects []store.Project
}

// Open loads the projects.
func Open(ctx context.Context, db Store, rules Rules, now func() time.Time) (*Registry, error) {
	projects, err := db.Projects(ctx)
	return &Registry{db: db, rules: rules, now: now, projects: projects}, err
}

// Add makes an empty project, or one of the folder in req.Path. A folder that
// is the user's project already is returned as it is, with added false.
func (r *Registry) Add(ctx context.Context, user string, req protocol.NewProject) (p store.Project, added bool, err error) {
	p = store.Project{ID: ids.New(), User: user, Name: strings.TrimSpace(req.Name), CreatedAt: r.now().UTC().Truncate(time.Millisecond)}
	if req.Path == "" {
		p.Path = r.rules.Managed(p.ID)
	} else if p.Path, err = r.admit(req.Path); err != nil {
		return p, false, err
	}
	p.Name = cmp.Or(p.Name, defaultName(p.Path))

	r.mu.Lock()
	defer r.mu.Unlock()
	owned := 0
	for _, other := range r.projects {
		if other.User == user {
			owned++
		}
		if req.Path == "" || !contains(other.Path, p.Path) && !contains(p.Path, other.Path) {
			continue
		}
		switch {
		case other.User != user:
			return p, false, protocol.Errorf(protocol.CodeConflict, "%q overlaps another user's project, and projects never nest", p.Path)
		case other.Path == p.Path:
			return other, false, nil
		}
		return p, false, protocol.Errorf(protocol.CodeConflict,
			`%q overlaps the project at %q, and projects never nest. Open that one, or forget it with "carrel project rm %s", which deletes no file`, p.Path, other.Path, other.ID)
	}
	if owned >= maxProjects {
		return p, false, protocol.Errorf(protocol.CodeLimit, "you have %d projects, which is the limit", owned)
	}
	if err := r.db.AddProject(context.WithoutCancel(ctx), p); err != nil {
		return p, false, err
	}
	r.projects = append(r.projects, p)
	return p, true, nil
}

func (r *Registry) admit(path string) (string, error) {
	if !filepath.IsAbs(path) {
		return "", protocol.Errorf(protocol.CodeInvalid, "the path %q is not absolute", path)
	}
	resolved, err := r.rules.Admit(path)
	if err != nil {
		return "", err
	}
	return resolved, checkProtected(resolved, r.rules.Protected)
}

func defaultName(path string) string {
	return strings.Map(func(r rune) rune {
		if !protocol.Printable(string(r)) {
			return utf8.RuneError
		}
		return r
	}, filepath.Base(path))
}

// Check repeats the checks of Add, because the settings and the folders around
// a project can change between two of its sandboxes.
func (r *Registry) Check(p store.Project) error {
	if p.Path == r.rules.Managed(p.ID) {
		return nil
	}
	resolved, err := r.admit(p.Path)
	if err == nil && resolved != p.Path {
		err = protocol.Errorf(protocol.CodeConflict, "%q now leads to %q through a symlink: add that folder as a project instead", p.Path, resolved)
	}
	return err
}

func (r *Registry) filter(keep func(store.Project) bool) []store.Project {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.projects), func(p store.Project) bool { return !keep(p) })
}

// All returns every user's projects, oldest first.
func (r *Registry) All() []store.Project {
	return r.filter(func(store.Project) bool { return true })
}

// List returns a user's projects, oldest first.
func (r *Registry) List(user string) []store.Project {
	return r.filter(func(p store.Project) bool { return p.User == user })
}

// Has reports whether path is exactly some project's folder.
func (r *Registry) Has(path string) bool {
	return len(r.filter(func(p store.Project) bool { return p.Path == path })) > 0
}

// At returns the user's project that an absolute path resolves to.
func (r *Registry) At(user, path string) (store.Project, bool) {
	if !filepath.IsAbs(path) {
		return store.Project{}, false
	}
	// In production the server cannot see project folders, and the name
	// alone decides.
	resolved, _ := filepath.EvalSymlinks(path)
	for _, p := range r.List(user) {
		if p.Path == filepath.Clean(path) || p.Path == resolved {
			return p, true
		}
	}
	return store.Project{}, false
}

// Find returns the user's project with this id, path or name.
func (r *Registry) Find(user, key string) (store.Project, error) {
	if p, ok := r.At(user, key); ok {
		return p, nil
	}
	var named []store.Project
	for _, p := range r.List(user) {
		if p.ID == key {
			return p, nil
		}
		if p.Name == key {
			named = append(named, p)
		}
	}
	switch len(named) {
	case 0:
		return store.Project{}, protocol.Errorf(protocol.CodeNotFound, `you have no project %.200q: see "carrel project ls"`, key)
	case 1:
		return named[0], nil
	}
	return store.Project{}, protocol.Errorf(protocol.CodeConflict, "%d projects are named %q: give an id or a path", len(named), key)
}

// Remove forgets a project that has no sessions. Its files stay.
func (r *Registry) Remove(ctx context.Context, id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.db.RemoveProject(context.WithoutCancel(ctx), id); err != nil {
		return err
	}
	r.projects = slices.DeleteFunc(r.projects, func(p store.Project) bool { return p.ID == id })
	return nil
}

// Describe returns a project as clients see it.
func Describe(p store.Project) protocol.Project {
	return protocol.Project{ID: p.ID, Name: p.Name, Path: p.Path, CreatedAt: p.CreatedAt}
}
