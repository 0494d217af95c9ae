package checkpoint

import (
	"cmp"
	"errors"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

var errEnough = errors.New("enough was found")

// compare visits what differs between two entries, either of which may be nil.
func (d *database) compare(path string, a, b *entry, visit func(protocol.CheckpointChange) error) error {
	if a.equals(b) || !a.covered() && !b.covered() {
		return nil
	}
	change := func(folder, was, is bool) error {
		kind := protocol.ChangeModified
		if !was {
			kind = protocol.ChangeAdded
		} else if !is {
			kind = protocol.ChangeDeleted
		}
		return visit(protocol.CheckpointChange{Path: protocol.EncodePath(cmp.Or(path, ".")), Kind: kind, Folder: folder})
	}
	wasFolder, isFolder := a.is(tree.Dir), b.is(tree.Dir)
	switch {
	case !wasFolder && !isFolder:
		return change(false, a != nil, b != nil)
	case path == ".git" || a.is(tree.Skipped) || b.is(tree.Skipped):
		return change(true, a != nil, b != nil)
	case a != nil && !wasFolder || b != nil && !isFolder:
		if err := change(false, !wasFolder, !isFolder); err != nil {
			return err
		}
	}
	before, after, err := d.nodes(a, b)
	if err != nil {
		return err
	}
	if wasFolder && isFolder && before.mode != after.mode || wasFolder != isFolder && len(before.entries)+len(after.entries) == 0 {
		if err := change(true, wasFolder, isFolder); err != nil {
			return err
		}
	}
	for x, y := range pairs(before, after) {
		if x.equals(y) {
			continue
		} else if err := d.compare(tree.Join(path, cmp.Or(x, y).name), x, y, visit); err != nil {
			return err
		}
	}
	return nil
}

// skipped adds to a list, until it is full, what a folder lacks: either what is excluded, or the rest.
func (d *database) skipped(list []protocol.Skipped, path string, folder *entry, within scope, excluded bool) ([]protocol.Skipped, error) {
	if len(list) == protocol.MaxSkipped || excluded && folder.excluded == 0 || !excluded && folder.skipped == 0 {
		return list, nil
	}
	n, err := d.node(folder)
	for _, e := range n.entries {
		inner, meant := within.in(e.name)
		reason := protocol.SkipReason(e.ref)
		switch {
		case !meant || err != nil || len(list) == protocol.MaxSkipped:
		case e.kind == tree.Dir:
			list, err = d.skipped(list, tree.Join(path, e.name), &e, inner, excluded)
		case e.kind == tree.Skipped && excluded == (reason == protocol.SkipExcluded):
			list = append(list, protocol.Skipped{Path: protocol.EncodePath(tree.Join(path, e.name)), Reason: reason})
		}
	}
	return list, err
}

// lookUp returns what is at a path, or what was skipped on the way there, or nil.
func (d *database) lookUp(e *entry, names []string) (*entry, error) {
	for _, name := range names {
		if !e.covered() {
			break
		}
		n, err := d.node(e)
		if err != nil {
			return nil, err
		}
		e = n.find(name)
	}
	return e, nil
}

func (d *database) side(root *entry, names []string) (protocol.GitSide, error) {
	e, err := d.lookUp(root, names)
	switch {
	case e == nil:
		return protocol.GitSide{Kind: protocol.SideAbsent}, err
	case e.kind == tree.Symlink:
		return protocol.SymlinkSide(e.ref), nil
	case e.kind == tree.Skipped && e.ref == string(protocol.SkipLarge):
		return protocol.GitSide{Kind: protocol.SideLarge}, nil
	case e.kind != tree.File:
		return protocol.GitSide{Kind: protocol.SideOther}, nil
	}
	var content []byte
	for hash := range e.chunks() {
		if e.bytes > protocol.MaxDiffSide {
			break
		}
		chunk, err := d.get(hash)
		if err != nil {
			return protocol.GitSide{}, err
		}
		content = append(content, chunk...)
	}
	return protocol.FileSide(content, e.bytes, e.mode&0o100 != 0), nil
}
