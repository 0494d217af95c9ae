package checkpoint

import (
	"cmp"
	"errors"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// errEnough stops an iteration early.
var errEnough = errors.New("enough was found")

// compare calls visit for each difference between two entries, either of which may be nil.
func (d *database) compare(path string, a, b *entry, visit func(protocol.CheckpointChange) error) error {
	if a.equals(b) || !a.isStored() && !b.isStored() {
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
		}
		if err := d.compare(tree.Join(path, nameOf(x, y)), x, y, visit); err != nil {
			return err
		}
	}
	return nil
}

// lookUp returns the entry at a path, or nil if there is none. If a folder on the path was skipped, it returns that folder's
// entry.
func (d *database) lookUp(e *entry, names []string) (*entry, error) {
	for _, name := range names {
		if !e.isStored() {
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

// diffSide describes the file at a path as one side of a diff.
func (d *database) diffSide(root *entry, names []string) (protocol.GitSide, error) {
	e, err := d.lookUp(root, names)
	switch {
	case e == nil:
		return protocol.GitSide{Kind: protocol.SideAbsent}, err
	case e.kind == tree.Symlink:
		return protocol.SymlinkSide(e.ref), nil
	case e.kind == tree.Skipped && e.omission().reason == protocol.SkipLarge:
		return protocol.GitSide{Kind: protocol.SideLarge}, nil
	case e.kind != tree.File:
		return protocol.GitSide{Kind: protocol.SideOther}, nil
	}
	var content []byte
	if e.bytes <= protocol.MaxDiffSide {
		content, err = d.content(e)
	}
	return protocol.FileSide(content, e.bytes, e.mode&0o100 != 0), err
}
