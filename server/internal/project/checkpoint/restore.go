package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxRounds is how often a restore looks for a moment when no program writes to its files.
	maxRounds = 4
	// dryRunTimeout is how long a dry run waits for a checkpoint, before it breaks that off as a restore does.
	dryRunTimeout = 20 * time.Second
)

// Restore puts back some paths, or with none all, as they are in a checkpoint. It takes a
// checkpoint first, and destroys nothing that this one lacks. Once begun it does not
// depend on the caller.
func (s *Service) Restore(ctx context.Context, by identity.Caller, id string, asked protocol.Restore) (protocol.Restored, error) {
	note := protocol.RestoreNote{From: id, Paths: asked.Paths, ChangedBy: asked.ChangedBy}
	return s.run(ctx, &restore{Service: s, by: by, note: note, dryRun: asked.DryRun, stopPrograms: asked.StopPrograms, agreed: asked.Plan})
}

// Revert is a restore that reverses the changes of one turn, and keeps those made since.
func (s *Service) Revert(ctx context.Context, by identity.Caller, turn string, asked protocol.Revert) (protocol.Restored, error) {
	note := protocol.RestoreNote{From: turn, Revert: true}
	return s.run(ctx, &restore{
		Service: s, by: by, note: note, dryRun: asked.DryRun, stopPrograms: asked.StopPrograms, keepClashes: asked.KeepClashes, agreed: asked.Plan,
	})
}

// restore is one request.
type restore struct {
	*Service
	by                                identity.Caller
	note                              protocol.RestoreNote
	dryRun, stopPrograms, keepClashes bool
	// agreed is the plan that the user was shown, if any.
	agreed string

	d      *database
	helper *link.Link
	// from is the checkpoint to go back to. With until, only what differs there goes back.
	from, until record
	chosen      scope
	// absent are the chosen paths that the checkpoint does not have.
	absent []string
	// cutShort are the earlier tries that this one completes or undoes.
	cutShort []record
	// include are excluded paths that it would write to, and so must save first.
	include []string
}

func (s *Service) run(ctx context.Context, r *restore) (result protocol.Restored, err error) {
	p := s.project(r.by.Project.ID)
	work := func(d *database) error {
		r.d, d.trial = d, r.dryRun
		if err := r.prepare(); err != nil {
			return err
		}
		return s.Sandboxes.Restoring(d.ctx, r.by.Project, func(l *link.Link) (err error) {
			r.helper = l
			result, err = r.inRounds()
			return err
		})
	}
	if r.dryRun {
		waiting, cancel := context.WithTimeout(ctx, dryRunTimeout)
		defer cancel()
		if err = s.writing(waiting, p, false, work); r.d != nil || waiting.Err() == nil || ctx.Err() != nil {
			return result, s.explained(err)
		}
	}
	if !p.beginRestore() {
		return result, errRestoring
	}
	defer p.endRestore()
	err = s.writing(ctx, p, true, work)
	return result, s.explained(err)
}

// prepare refuses what it can before a helper is started.
func (r *restore) prepare() (err error) {
	if r.from, err = r.d.record(r.note.From); err != nil {
		return err
	} else if r.note.Revert {
		r.until, err = r.d.endOf(r.from)
	} else if r.note.ChangedBy != "" {
		r.until, err = r.d.record(r.note.ChangedBy)
	} else {
		err = r.choose()
	}
	if err != nil {
		return err
	}
	r.cutShort, err = r.d.records("WHERE cause = ? AND restore ->> 'finished' IS NOT TRUE", protocol.CauseRestore)
	r.cutShort = slices.DeleteFunc(r.cutShort, func(c record) bool {
		again := c.Restore.From == r.from.ID && c.Restore.ChangedBy == r.note.ChangedBy && c.Restore.Revert == r.note.Revert
		return !again && c.ID != r.from.ID || !slices.Equal(c.Restore.Paths, r.note.Paths)
	})
	return err
}

func (r *restore) choose() error {
	if len(r.note.Paths) > 0 {
		r.chosen = scope{}
	}
	for _, path := range r.note.Paths {
		names, err := namesOf(path)
		if err != nil {
			return err
		}
		switch e, err := r.d.lookUp(r.from.root, names); {
		case err != nil:
			return err
		case e == nil:
			r.absent = append(r.absent, path)
		case e.kind == tree.Skipped:
			return protocol.Errorf(protocol.CodeNotFound, "the checkpoint lacks %.200q: %s", path, e.omission().reason.Why())
		}
		r.chosen = r.chosen.with(names)
	}
	return nil
}

// checkAbsent refuses what is likely a slip of the keyboard. An earlier try may have removed
// a path already, or not yet have written one that this undoes.
func (r *restore) checkAbsent(now *entry) error {
	for _, path := range r.absent {
		names, _ := namesOf(path)
		if e, err := r.d.lookUp(now, names); err != nil {
			return err
		} else if e == nil && len(r.cutShort) == 0 {
			return protocol.Errorf(protocol.CodeNotFound, "%.200q is neither in the checkpoint nor in the project", path)
		}
	}
	return nil
}

// inRounds looks at the files with the sandboxes paused, and restores them if no program is
// writing to one. A guest can name or end a program only between two rounds, when it runs.
func (r *restore) inRounds() (protocol.Restored, error) {
	var ended []protocol.Program
	for round := 1; ; round++ {
		var found *survey
		var err error
		writers := r.listWriters(r.d.ctx, r.by.Project.ID)
		if r.dryRun {
			if found, err = r.survey(writers, writers.scope()); err != nil {
				return protocol.Restored{}, err
			}
			return found.Restored, nil
		}
		// A program can change a mapped file and leave its stamp as it was, and a guest can lie.
		err = r.Sandboxes.WithExclusive(r.d.ctx, r.by.Project, func() (err error) {
			if found, err = r.survey(writers, r.chosen); err != nil {
				return err
			} else if r.agreed != "" && found.Plan != r.agreed && round == 1 {
				return protocol.Errorf(protocol.CodeChanged, "no file was changed, because the project has changed since this was shown: look again")
			} else if len(found.Clashes) > 0 && !r.keepClashes {
				return errClashes(found.Clashes)
			} else if len(found.Programs) > 0 {
				return r.d.markUntidy()
			}
			return r.commit(found, len(ended))
		})
		if err != nil {
			return protocol.Restored{}, err
		} else if len(found.Programs) == 0 {
			found.Programs = append(found.Programs, ended[:min(len(ended), protocol.MaxSkipped)]...)
			return found.Restored, nil
		}
		// One that nobody has named may only have opened the file since the guests were asked.
		switch programs := found.Programs; {
		case slices.ContainsFunc(programs, outOfReach) && round < maxRounds:
		case slices.ContainsFunc(programs, outOfReach):
			return protocol.Restored{}, errWriting(programs, "Close it, or stop the session if it runs there")
		case !r.stopPrograms:
			return protocol.Restored{}, errWriting(programs, "What it wrote from then on would be lost: end it, or add --stop-programs")
		case round == maxRounds:
			return protocol.Restored{}, errWriting(programs, "It starts again each time it is ended: end what starts it, or stop the session")
		default:
			if ended = append(ended, programs...); r.endWriters(r.d.ctx, writers, programs) != nil {
				return protocol.Restored{}, errWriting(programs, "It could not be ended: stop the session")
			}
		}
	}
}

func errClashes(paths []string) error {
	others := ""
	if len(paths) > 1 {
		others = fmt.Sprintf(" and %d more", len(paths)-1)
	}
	return protocol.Errorf(protocol.CodeConflict,
		"no file was changed, because later edits overlap the turn's in %.200q%s. --keep-clashes leaves such files as they are, and undoes the rest", paths[0], others)
}

// commit takes the checkpoint to undo it by, and changes the files.
func (r *restore) commit(found *survey, ended int) error {
	undo, err := r.add(r.d, r.by, found.now, record{Checkpoint: protocol.Checkpoint{Cause: protocol.CauseRestore, Restore: &r.note}})
	if err != nil {
		return err
	}
	action := "checkpoint.restore"
	if r.note.Revert {
		action = "checkpoint.revert"
	}
	receipt := newReceipt(r.by, action, audit.Allow, "the user asked", r.from.ID)
	receipt.Detail["undo"], receipt.Detail["paths"], receipt.Detail["ended"] = undo.ID, strconv.Itoa(len(r.note.Paths)), strconv.Itoa(ended)
	if err := r.Receipts.Record(receipt); err != nil {
		return err
	}
	found.Undo = undo.ID
	// So a restore that is cut short leaves no commit without a name, and no name without its objects.
	if !found.safe.same(found.now) {
		_, err = r.d.apply(r.helper, found.now, found.safe)
	}
	if err == nil {
		found.SetAside, err = r.d.apply(r.helper, found.safe, found.wanted)
	}
	if err != nil {
		cause, code := r.explain(err), protocol.CodeConflict
		if cause.Code == protocol.CodeDiskFull {
			code = cause.Code
		}
		return protocol.Errorf(code, "the restore did not finish: run it again, or restore %s to undo it. %v", undo.ID, cause)
	}
	for _, c := range append(r.cutShort, undo) {
		c.Restore.Finished = true
		if err := r.d.save(c); err != nil {
			return err
		}
	}
	return nil
}
