//go:build linux

package git

import (
	"context"
	"errors"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Discard reverts unstaged changes to the index, and deletes untracked
// files. It checks every path before it touches any.
func (r *Repo) Discard(ctx context.Context, seen []protocol.GitSeen) error {
	stamps := map[string]string{}
	for _, one := range seen {
		path, err := gitPath(one.Path)
		if err != nil {
			return err
		}
		stamps[path] = one.Stamp
	}
	return r.write(ctx, func(j *job) error {
		byKind, err := j.discardable(stamps)
		if err != nil {
			return err
		}
		return j.discard(byKind)
	})
}

// discardable groups the paths by their kind of change. It fails if any path has changed since the client saw it.
func (j *job) discardable(stamps map[string]string) (map[protocol.ChangeKind][]string, error) {
	if _, err := j.locate(); err != nil {
		return nil, err
	}
	now := map[string]change{}
	err := j.changes(new(protocol.GitStatus), func(c change) {
		if _, named := stamps[c.Path]; named && c.area == unstaged {
			now[c.Path] = c
		}
	})
	if err != nil {
		return nil, err
	}
	byKind := map[protocol.ChangeKind][]string{}
	for path, stamp := range stamps {
		c, listed := now[path]
		at, info, err := lstatAlong(j.root, path)
		switch {
		case err != nil:
			return nil, err
		case !listed || j.stamp(c) != stamp:
			return nil, protocol.Errorf(protocol.CodeChanged,
				"Nothing was discarded, because %.200q has changed since it was listed. Look at it again.", path)
		case c.Repository:
			return nil, protocol.Errorf(protocol.CodeConflict,
				"Nothing was discarded, because %.200q is a repository of its own. Use a terminal for it.", path)
		case at != "" && (c.Kind == protocol.ChangeDeleted || at != path || info.IsDir()):
			// Git would delete whatever is in its way, a whole folder included.
			return nil, protocol.Errorf(protocol.CodeConflict,
				"Nothing was discarded, because restoring %.200q would destroy what is now at %.200q. Move or delete that first.", path, at)
		}
		byKind[c.Kind] = append(byKind[c.Kind], path)
	}
	return byKind, nil
}

// discard runs the steps that need the index first, so that nothing is deleted if the index is locked.
func (j *job) discard(byKind map[protocol.ChangeKind][]string) error {
	intended := byKind[protocol.ChangeAdded]
	for _, step := range []struct{ paths, args []string }{
		{append(byKind[protocol.ChangeModified], byKind[protocol.ChangeRetyped]...), []string{"checkout-index", "--index", "--force"}},
		{byKind[protocol.ChangeDeleted], []string{"checkout-index", "--index"}},
		{intended, []string{"update-index", "--force-remove"}},
	} {
		if len(step.paths) == 0 {
			continue
		}
		if err := j.do(joinNUL(step.paths), append(step.args, "-z", "--stdin")...); err != nil {
			return err
		}
	}
	var failures []error
	for _, path := range append(byKind[protocol.ChangeUntracked], intended...) {
		failures = append(failures, j.root.Remove(path))
	}
	return errors.Join(failures...)
}
