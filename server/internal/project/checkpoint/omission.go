package checkpoint

import (
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// omission is all that is known of something that was skipped.
type omission struct {
	reason  protocol.SkipReason
	ignored bool
	// stamp is the file's, if it had one. It shows later whether the file has changed since.
	stamp uint64
}

// An omission is stored as its reason, then "ignored" if it is, then any stamp, with spaces between them.
func (o omission) encode() string {
	text := string(o.reason)
	if o.ignored && o.reason != protocol.SkipExcluded {
		text += " ignored"
	}
	if o.stamp != 0 {
		text += " " + strconv.FormatUint(o.stamp, 10)
	}
	return text
}

func (e *entry) omission() omission {
	words := strings.Split(e.ref, " ")
	stamp, _ := strconv.ParseUint(words[len(words)-1], 10, 64)
	return omission{protocol.SkipReason(words[0]), slices.Contains(words, "ignored") || e.isExcluded(), stamp}
}

func (e *entry) isExcluded() bool {
	return e.is(tree.Skipped) && e.ref == string(protocol.SkipExcluded)
}

// omissions keeps the first of each of these: source, what git ignores, what has no content, and what is excluded.
type omissions struct {
	lists [4][]protocol.Skipped
	// source and ignored count the losses, listed or not.
	source, ignored int
}

func (l *omissions) add(path string, e *entry) {
	o, list := e.omission(), 0
	switch {
	case e.isExcluded():
		list = 3
	case !o.reason.IsLoss():
		list = 2
	case o.ignored:
		list, l.ignored = 1, l.ignored+1
	default:
		l.source++
	}
	if len(l.lists[list]) < protocol.MaxSkipped {
		l.lists[list] = append(l.lists[list], protocol.Skipped{Path: protocol.EncodePath(path), Reason: o.reason, Ignored: o.ignored && o.reason.IsLoss()})
	}
}

func (l *omissions) first() []protocol.Skipped {
	all := append([]protocol.Skipped{}, slices.Concat(l.lists[:]...)...)
	return all[:min(len(all), protocol.MaxSkipped)]
}

// eachSkipped visits what was skipped at or under an entry, with what another tree has in its place.
func (d *database) eachSkipped(path string, e, other *entry, excluded bool, visit func(path string, e, other *entry)) error {
	if e.is(tree.Skipped) && (excluded || !e.isExcluded()) {
		visit(path, e, other)
	}
	if !e.is(tree.Dir) || e.skipped == 0 && (!excluded || e.excluded == 0) {
		return nil
	}
	n, others, err := d.nodes(e, other)
	for i := 0; i < len(n.entries) && err == nil; i++ {
		if inner := &n.entries[i]; inner.kind == tree.Dir || inner.kind == tree.Skipped {
			err = d.eachSkipped(tree.Join(path, inner.name), inner, others.find(inner.name), excluded, visit)
		}
	}
	return err
}
