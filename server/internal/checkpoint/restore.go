package checkpoint

import (
	"bufio"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/ask"
	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Restore puts back some paths, or with none all, as they are in a checkpoint. It takes a
// checkpoint first, and destroys nothing that this one lacks. Once begun it does not
// depend on the caller.
func (s *Service) Restore(ctx context.Context, by Caller, id string, paths []string) (result protocol.Restored, err error) {
	p := s.project(by.Project.ID)
	if !p.beginRestore() {
		return result, errRestoring
	}
	defer p.endRestore()
	err = s.writing(ctx, p, true, func(d *database) error {
		r := &restore{database: d}
		if r.from, err = d.record(id); err != nil {
			return err
		} else if err := r.choose(paths); err != nil {
			return err
		}
		defer func() { result = r.Restored }()
		return s.Sandboxes.Alone(d.ctx, by.Project, func(l *link.Link) error { return s.restoreOver(l, r, by, paths) })
	})
	return result, err
}

func (s *Service) restoreOver(l *link.Link, r *restore, by Caller, paths []string) error {
	// A program can change a mapped file and leave its stamp as it was, and a guest can lie.
	now, err := s.capture(r.database, by, l, &r.chosen)
	if err != nil {
		return err
	}
	cutShort, err := r.records("WHERE cause = ? AND restore ->> 'finished' IS NOT TRUE", protocol.CauseRestore)
	if err != nil {
		return err
	}
	// An earlier try may have removed a path already, or not yet have written one that this undoes.
	cutShort = slices.DeleteFunc(cutShort, func(c record) bool {
		return c.Restore.From != r.from.ID && c.ID != r.from.ID || !slices.Equal(c.Restore.Paths, paths)
	})
	if len(cutShort) == 0 {
		if err := r.checkAbsent(now); err != nil {
			return err
		}
	}
	undo, err := s.add(r.database, by, now, protocol.Checkpoint{Cause: protocol.CauseRestore, Restore: &protocol.RestoreNote{From: r.from.ID, Paths: paths}})
	if err != nil {
		return err
	}
	receipt := by.receipt("checkpoint.restore", gate.Allow, "the user asked", r.from.ID)
	receipt.Detail["undo"], receipt.Detail["paths"] = undo.ID, strconv.Itoa(len(paths))
	if err := s.Receipts.Record(receipt); err != nil {
		return err
	}
	r.Undo = undo.ID
	if err := r.apply(l, now); err != nil {
		return protocol.Errorf(protocol.CodeConflict, "the restore did not finish: run it again, or restore %s to undo it. %v", undo.ID, s.explain(err))
	}
	for _, c := range append(cutShort, undo) {
		c.Restore.Finished = true
		if err := r.save(c); err != nil {
			return err
		}
	}
	return nil
}

// restore turns the difference between two checkpoints into steps.
type restore struct {
	*database
	protocol.Restored
	from   record
	chosen scope
	// absent are the chosen paths that the checkpoint does not have.
	absent []string
	out    *bufio.Writer
}

func (r *restore) choose(paths []string) error {
	if len(paths) > 0 {
		r.chosen = scope{}
	}
	for _, path := range paths {
		names, err := namesOf(path)
		if err != nil {
			return err
		}
		switch e, err := r.lookUp(r.from.root, names); {
		case err != nil:
			return err
		case e == nil:
			r.absent = append(r.absent, path)
		case e.kind == tree.Skipped:
			return protocol.Errorf(protocol.CodeNotFound, "the checkpoint lacks %.200q: %s", path, protocol.SkipReason(e.ref).Why())
		}
		r.chosen = r.chosen.with(names)
	}
	return nil
}

// checkAbsent refuses what is likely a slip of the keyboard.
func (r *restore) checkAbsent(now *entry) error {
	for _, path := range r.absent {
		names, _ := namesOf(path)
		if e, err := r.lookUp(now, names); err != nil {
			return err
		} else if e == nil {
			return protocol.Errorf(protocol.CodeNotFound, "%.200q is neither in the checkpoint nor in the project", path)
		}
	}
	return nil
}

func (r *restore) apply(l *link.Link, now *entry) error {
	x, err := ask.Open(r.ctx, l, link.ChangeTree{}, timeout)
	if err != nil {
		return err
	}
	defer x.Close()
	r.out = bufio.NewWriterSize(x, protocol.MaxPayload)
	if r.Skipped, err = r.skipped([]protocol.Skipped{}, "", r.from.root, r.chosen, false); err != nil {
		return err
	} else if err := r.folder("", now, r.from.root, r.chosen); err != nil {
		return err
	}
	var changed link.TreeChanged
	if err := cmp.Or(r.out.Flush(), x.Send(link.Done{})); err != nil {
		return err
	} else if err := x.Result(&changed); err != nil {
		return err
	} else if changed.Failed > 0 {
		return protocol.Errorf(protocol.CodeConflict, "Steps that failed: %d. %s", changed.Failed, protocol.Clip(strings.Join(changed.Failures, "; "), 600))
	}
	r.SetAside = append([]string{}, changed.SetAside...)
	return nil
}

// step leaves any error to Flush.
func (r *restore) step(s tree.Step) { _, _ = r.out.Write(s.Append(r.out.AvailableBuffer())) }

// folder gives the steps within one that has been entered, and the step that leaves it.
func (r *restore) folder(path string, now, then *entry, within scope) error {
	current, wanted, err := r.nodes(now, then)
	if err != nil {
		return err
	}
	// All is cleared first, which frees space, and names that differ only in case.
	for _, pass := range []func(string, *entry, *entry, scope) error{r.clear, r.fill} {
		for a, b := range pairs(current, wanted) {
			name := cmp.Or(a, b).name
			if inner, meant := within.in(name); meant && !a.equals(b) && !b.is(tree.Skipped) {
				if err := pass(tree.Join(path, name), a, b, inner); err != nil {
					return err
				}
			}
		}
	}
	switch {
	case within != nil && now.is(tree.Dir):
		r.step(tree.Step{Verb: tree.Leave, Mode: current.mode})
	case then.is(tree.Dir):
		r.step(tree.Step{Verb: tree.Leave, Mode: wanted.mode})
	default:
		r.step(tree.Step{Verb: tree.Drop})
	}
	return nil
}

// clear removes what is there now, unless fill will replace it or go into it.
func (r *restore) clear(path string, now, then *entry, within scope) error {
	switch {
	case now.is(tree.Dir) && !then.is(tree.Dir):
		r.step(tree.Step{Verb: tree.Enter, Name: now.name})
		return r.folder(path, now, nil, within)
	case now == nil, now.is(tree.Dir), within != nil && !then.is(tree.Dir):
	case now.is(tree.Skipped) && then != nil:
		r.step(tree.Step{Verb: tree.SetAside, Name: now.name})
	case now.is(tree.Skipped):
		if reason := protocol.SkipReason(now.ref); reason != protocol.SkipExcluded && len(r.Skipped) < protocol.MaxSkipped {
			r.Skipped = append(r.Skipped, protocol.Skipped{Path: protocol.EncodePath(path), Reason: reason})
		}
	case then == nil || then.is(tree.Dir):
		r.step(tree.Step{Verb: tree.Remove, Name: now.name})
		r.Removed++
	}
	return nil
}

func (r *restore) fill(path string, now, then *entry, within scope) error {
	switch {
	case then.is(tree.Dir):
		r.step(tree.Step{Verb: tree.Enter, Name: then.name})
		return r.folder(path, now, then, within)
	case then == nil || within != nil:
		return nil
	case then.is(tree.Symlink):
		r.step(tree.Step{Verb: tree.Link, Name: then.name, Target: then.ref})
		r.Written++
		return nil
	}
	r.step(tree.Step{Verb: tree.Write, Name: then.name, Mode: then.mode})
	for hash := range then.chunks() {
		chunk, err := r.get(hash)
		if err != nil {
			return err
		}
		for piece := range slices.Chunk(chunk, tree.MaxPiece) {
			_, _ = r.out.Write(tree.AppendText(r.out.AvailableBuffer(), piece))
		}
	}
	r.Written++
	_, err := r.out.Write(tree.AppendEnding(nil, tree.Whole))
	return err
}
