package project

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Outcome says what a change did.
type Outcome struct {
	// Added is true if the project is new, or was removed and has been brought back.
	Added bool
	// Moved lists the projects that got another path, or another folder at the same path.
	Moved []store.Project
	// Notes are sentences that tell the user of effects which the request did not imply.
	Notes []string
}

func (o *Outcome) note(format string, args ...any) {
	o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
}

// Add returns the project for the folder at req.Path. If there is no path, it creates an empty project.
//
// A folder that is or was one of the user's projects remains that project, even if the folder was renamed. Likewise, the
// name of a removed project whose folder Carrel created brings that project back.
func (r *Registry) Add(ctx context.Context, user string, req protocol.NewProject) (store.Project, Outcome, error) {
	var out Outcome
	unlock, err := r.userLocks.Acquire(ctx, user)
	if err != nil {
		return store.Project{}, out, err
	}
	defer unlock()
	r.adoptOrphans(ctx)
	var p store.ProjectRecord
	name := strings.TrimSpace(req.Name)
	if req.Path == "" {
		p, err = r.addNamed(ctx, user, name, &out)
	} else {
		p, err = r.addFolder(ctx, user, req.Path, name, &out)
	}
	return p.Project, out, err
}

// Create makes an empty project, and never brings back a removed project. If name is empty it uses fallback, with a number
// added if that name is taken.
func (r *Registry) Create(ctx context.Context, user, name, fallback string) (store.Project, error) {
	unlock, err := r.userLocks.Acquire(ctx, user)
	if err != nil {
		return store.Project{}, err
	}
	defer unlock()
	p := r.newRecord(user)
	p.Name = printable(fallback)
	p, err = r.activate(ctx, p, name)
	return p.Project, err
}

// newRecord returns the record for a new project whose folder Carrel creates.
func (r *Registry) newRecord(user string) store.ProjectRecord {
	id := ids.New()
	return store.ProjectRecord{Project: store.Project{ID: id, User: user, Workspace: r.rules.Workspaces.New(id), CreatedAt: r.timestamp()}}
}

func (r *Registry) addNamed(ctx context.Context, user, name string, out *Outcome) (store.ProjectRecord, error) {
	p, found := r.bestMatch(user, func(p store.ProjectRecord) bool { return p.Removed() && p.Name == name && r.managed(p.Project) })
	if found {
		return r.revive(ctx, p, name, out)
	}
	p = r.newRecord(user)
	p.Name, out.Added = p.ID, true
	return r.activate(ctx, p, name)
}

func (r *Registry) addFolder(ctx context.Context, user, path, name string, out *Outcome) (store.ProjectRecord, error) {
	isPath := pathMatcher(path)
	if p, found := r.bestMatch(user, func(p store.ProjectRecord) bool { return r.managed(p.Project) && isPath(p.Project) }); found {
		return r.revive(ctx, p, name, out)
	}
	path, err := r.admit(path)
	if err != nil {
		return store.ProjectRecord{}, err
	}
	identity, _ := r.rules.Identify(path) // Check records it later.
	atPath := func(p store.ProjectRecord) bool { return p.Workspace.Location() == path }

	// A project follows its folder. It stays at its path only if its folder cannot be found elsewhere.
	old, occupied := r.bestMatch(user, atPath)
	if occupied && knownToDiffer(old.Identity, identity) {
		if to, found := r.findRenamed(old); found {
			if old, err = r.relocate(ctx, old, to, old.Identity, out); err != nil {
				return old, err
			}
			out.note("%s was replaced by another folder. The earlier one is at %s, and keeps its home and Timeline as the project %q.",
				path, to, old.Name)
			old, occupied = r.bestMatch(user, atPath)
		}
	}
	if occupied && !knownToDiffer(old.Identity, identity) {
		return r.revive(ctx, old, name, out)
	}
	if p, found := r.bestMatch(user, func(p store.ProjectRecord) bool { return r.wasMovedTo(p, identity) }); found {
		from := p.Workspace.Location()
		if p, err = r.relocate(ctx, p, path, identity, out); err != nil {
			return p, err
		}
		out.note("This folder was at %s, and keeps its home and Timeline.", from)
		return r.revive(ctx, p, name, out)
	}
	if occupied {
		if old, err = r.relocate(ctx, old, path, identity, out); err != nil {
			return old, err
		}
		return r.revive(ctx, old, name, out)
	}
	p := r.newRecord(user)
	p.Name, p.Workspace, p.Identity, out.Added = defaultName(path), store.WorkspaceRef(path), identity, true
	return r.activate(ctx, p, name)
}

// IsManaged reports whether path is exactly a folder that Carrel made for the user, removed or not.
func (r *Registry) IsManaged(user, path string) bool {
	_, found := r.bestMatch(user, func(p store.ProjectRecord) bool { return r.managed(p.Project) && p.Workspace.Location() == path })
	return found
}

// bestMatch returns the user's project that passes a test. If several do, it prefers a project that is not removed, and then
// the most recently removed.
func (r *Registry) bestMatch(user string, fits func(store.ProjectRecord) bool) (best store.ProjectRecord, found bool) {
	for _, p := range r.recordsOf(user) {
		if fits(p) && (!found || best.Removed() && (!p.Removed() || !p.RemovedAt.Before(best.RemovedAt))) {
			best, found = p, true
		}
	}
	return best, found
}

// revive brings a project back, if it was removed.
func (r *Registry) revive(ctx context.Context, p store.ProjectRecord, name string, out *Outcome) (store.ProjectRecord, error) {
	if !p.Removed() {
		return p, nil
	}
	p, err := r.activate(ctx, p, name)
	if err == nil {
		out.Added = true
		out.note("The project %q had been removed. It is back, with its home, Timeline and rules.", p.Name)
	}
	return p, err
}

// activate stores a new or removed project as active. A name that the user chose must be free. Without one, the project
// keeps p.Name, with a number added if that name is taken.
func (r *Registry) activate(ctx context.Context, p store.ProjectRecord, chosen string) (store.ProjectRecord, error) {
	records := r.recordsOf(p.User)
	if !p.Removed() && len(records) >= maxProjects {
		return p, protocol.Errorf(protocol.CodeLimit,
			`you have %d projects, counting removed ones, which is the limit: delete some with "carrel project rm --purge"`, len(records))
	}
	if slices.ContainsFunc(active(records), func(other store.Project) bool { return other.Name == chosen }) {
		return p, protocol.Errorf(protocol.CodeConflict, "you have a project named %q already: choose another name", chosen)
	}
	name := r.freeName(p, p.Name)
	if name != p.Name && namedAfterFolder(p.Project) {
		name = r.freeName(p, defaultName(p.Workspace.Location()))
	}
	p.Name, p.RemovedAt = cmp.Or(chosen, name), time.Time{}
	return p, r.save(ctx, p)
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

func defaultName(path string) string { return printable(filepath.Base(path)) }

var nameNumber = regexp.MustCompile(`^(-\d+)?$`)

// namedAfterFolder reports whether the project's name is its folder's, perhaps with a number, as opposed to a name that the
// user chose.
func namedAfterFolder(p store.Project) bool {
	rest, found := strings.CutPrefix(p.Name, defaultName(p.Workspace.Location()))
	return found && nameNumber.MatchString(rest)
}

func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if !protocol.Printable(string(r)) {
			return utf8.RuneError
		}
		return r
	}, name)
}
