package checkpoint

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// survey is what a restore would do to the files as they are.
type survey struct {
	protocol.Restored
	// safe is now, with the objects and kept refs that wanted has.
	now, safe, wanted *entry

	plan    *plan
	writers *writers
	// paths is a digest of those that change, outside .git.
	paths hash.Hash
	// held are the files to be replaced that a guest has named a writer of.
	held []string
	// hidden are the paths to be written that the capture took for excluded.
	hidden      []string
	hiddenBytes int
}

// survey reads the project. If that leaves out something that would be written, it reads once more, with that too.
func (r *restore) survey(w *writers, doubted scope) (*survey, error) {
	found, err := r.surveyOnce(w, doubted)
	if err == nil && len(found.hidden) > 0 && r.include == nil {
		r.include = found.hidden
		return r.surveyOnce(w, doubted)
	}
	return found, err
}

func (r *restore) surveyOnce(w *writers, doubted scope) (*survey, error) {
	now, err := r.capture(r.d, r.by, r.helper, reach{&doubted, r.include})
	if err != nil {
		return nil, err
	} else if err := r.checkAbsent(now); err != nil {
		return nil, err
	}
	p := &plan{database: r.d, ahead: map[string]*entry{}}
	s := &survey{now: now, plan: p, writers: w, Restored: protocol.Restored{SetAside: []string{}, Deleted: []string{}}, paths: sha256.New()}
	if r.note.Revert || r.note.ChangedBy != "" {
		s.wanted = merge{p, !r.note.Revert}.entry("", cmp.Or(r.until.root, now), now, r.from.root)
	} else {
		s.wanted = p.pick("", now, r.from.root, r.chosen)
	}
	s.wanted = p.guardAll(now, s.wanted)
	if s.safe = p.with(now, p.ahead); p.err != nil {
		return nil, p.err
	}
	open, err := guestclient.Upload(r.d.ctx, guestclient.On(r.helper), link.FindOpen{}, timeout, func(out *bufio.Writer) error {
		return r.d.steps("", now, s.wanted, func(next step) (err error) {
			if s.count(next) {
				_, err = out.Write(tree.AppendText(out.AvailableBuffer(), next.path))
			}
			return err
		})
	})
	programs := w.blame(s.held, open.Paths)
	s.Programs = append([]protocol.Program{}, programs[:min(len(programs), link.MaxWriters)]...)
	s.Skipped, s.Git, s.Clashes = p.skipped.first(), append([]protocol.GitNote{}, p.git...), append([]string{}, p.clashes...)
	s.Incomplete = p.lacksGit || p.skipped.source+p.skipped.ignored > 0
	_, _ = fmt.Fprint(s.paths, s.Programs, s.Clashes, s.Git, s.Incomplete)
	s.Plan = hex.EncodeToString(s.paths.Sum(nil))
	return s, cmp.Or(err, p.err)
}

// count adds a step to the survey, and reports whether it takes a file's name away.
func (s *survey) count(next step) (replaces bool) {
	switch next.Verb {
	case 0:
		s.plan.skipped.add(next.path, next.now)
		return false
	case tree.Drop:
		if next.wanted != nil && next.now.skipped+next.now.excluded > 0 {
			s.setAside(next.path)
		}
		return false
	case tree.SetAside:
		if s.setAside(next.path); next.now.isExcluded() {
			s.hide(next.path, next.wanted)
		}
		replaces = next.now.omission().reason.IsLoss()
	case tree.Write, tree.Link, tree.Remove:
		if next.Verb == tree.Remove {
			s.Removed++
		} else {
			s.Written++
		}
		if strings.Contains("/"+next.path, "/.git/") {
			s.InGit++
		} else if _, _ = fmt.Fprintf(s.paths, "%d %s\x00", next.Verb, next.path); next.Verb == tree.Remove && len(s.Deleted) < protocol.MaxSkipped {
			s.Deleted = append(s.Deleted, protocol.EncodePath(next.path))
		}
		replaces = next.now.is(tree.File)
	}
	if path := protocol.EncodePath(next.path); replaces && s.writers.byPath[path] != nil {
		s.held = append(s.held, path)
	}
	return replaces
}

func (s *survey) setAside(path string) {
	if at := strings.LastIndex(path, "/") + 1; len(s.SetAside) < protocol.MaxSkipped {
		s.SetAside = append(s.SetAside, protocol.EncodePath(path[:at]+tree.AsideName(path[at:])))
	}
}

func (s *survey) hide(path string, wanted *entry) {
	if s.hiddenBytes += len(path) + tree.Overhead; !wanted.covered() || s.hiddenBytes > tree.MaxListed {
		return
	}
	s.hidden = append(s.hidden, path)
	for _, inner := range s.plan.list(wanted).entries {
		s.hide(tree.Join(path, inner.name), &inner)
	}
}
