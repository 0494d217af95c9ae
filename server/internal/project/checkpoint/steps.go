package checkpoint

import (
	"bufio"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
)

// step is one change at a path, with the present and the wanted entry. A step with no verb marks a file that should be
// removed, but stays because no checkpoint holds it.
type step struct {
	tree.Step
	path        string
	now, wanted *entry
}

// steps visits the steps that turn the folder now into wanted. The folder has already been entered, and the last step leaves
// it.
func (d *database) steps(path string, now, wanted *entry, visit func(step) error) error {
	current, goal, err := d.nodes(now, wanted)
	if err != nil {
		return err
	}
	// Removals come first. They free disk space, and names that differ from a new name only in case.
	for _, pass := range []func(now, wanted *entry) (tree.Step, bool){removalStep, writeStep} {
		for a, b := range pairs(current, goal) {
			next, needed := pass(a, b)
			if !needed || a.equals(b) || b.is(tree.Skipped) {
				continue
			}
			next.Name = nameOf(a, b)
			inner := tree.Join(path, next.Name)
			if err := visit(step{next, inner, a, b}); err != nil {
				return err
			}
			if next.Verb != tree.Enter {
				continue
			}
			if err := d.steps(inner, a, b, visit); err != nil {
				return err
			}
		}
	}
	if wanted.is(tree.Dir) {
		return visit(step{Step: tree.Step{Verb: tree.Leave, Mode: goal.mode}})
	}
	return visit(step{tree.Step{Verb: tree.Drop}, path, now, wanted})
}

// removalStep returns the step that removes the present entry, and whether that step is needed. It is not needed if
// writeStep will replace the entry or go into it.
func removalStep(now, wanted *entry) (tree.Step, bool) {
	switch {
	case now.is(tree.Dir):
		return tree.Step{Verb: tree.Enter}, !wanted.is(tree.Dir)
	case now.is(tree.Skipped) && wanted != nil:
		return tree.Step{Verb: tree.SetAside}, true
	case now.is(tree.Skipped):
		return tree.Step{}, !now.isExcluded()
	}
	return tree.Step{Verb: tree.Remove}, now != nil && (wanted == nil || wanted.is(tree.Dir))
}

// writeStep returns the step that creates the wanted entry, and whether there is one.
func writeStep(_, wanted *entry) (tree.Step, bool) {
	switch {
	case wanted.is(tree.Dir):
		return tree.Step{Verb: tree.Enter}, true
	case wanted.is(tree.Symlink):
		return tree.Step{Verb: tree.Link, Target: wanted.ref}, true
	case wanted.is(tree.File):
		return tree.Step{Verb: tree.Write, Mode: wanted.mode}, true
	}
	return tree.Step{}, false
}

// apply has a helper carry out the steps from now to wanted, and returns the paths that it set aside.
func (d *database) apply(l *link.Link, now, wanted *entry) (setAside []string, err error) {
	changed, err := guestclient.Upload(d.ctx, guestclient.On(l), link.ChangeTree{}, timeout, func(out *bufio.Writer) error {
		return d.steps("", now, wanted, func(s step) error {
			if s.Verb == 0 {
				return nil
			}
			if _, err := out.Write(s.Append(out.AvailableBuffer())); err != nil || s.Verb != tree.Write {
				return err
			}
			return d.writeContent(out, s.wanted)
		})
	})
	if err == nil {
		err = changed.Err()
	}
	return append([]string{}, changed.SetAside...), err
}

func (d *database) writeContent(out *bufio.Writer, file *entry) error {
	for hash := range file.chunks() {
		chunk, err := d.get(hash)
		if err != nil {
			return err
		}
		for piece := range slices.Chunk(chunk, tree.MaxPiece) {
			_, _ = out.Write(tree.AppendText(out.AvailableBuffer(), piece)) // The last write returns any error.
		}
	}
	_, err := out.Write(tree.AppendEnding(nil, tree.Whole))
	return err
}
