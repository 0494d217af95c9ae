package checkpoint

import (
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// omission is what a checkpoint records about a file or folder that it skipped.
type omission struct {
	reason  protocol.SkipReason
	ignored bool
	// stamp is the file's stamp, if it had one. It shows later whether the file has changed.
	stamp uint64
}

// An omission is stored as words with spaces between them: its reason, "ignored" if git ignores it, and its stamp if it has
// one.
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

// The groups of omissions, in the order in which users see them.
const (
	omittedSource = iota
	omittedIgnored
	omittedContentless // Pipes, sockets and the like.
	omittedExcluded
	omissionGroups
)

// omissions collects the first few skipped paths of each group.
type omissions struct {
	lists [omissionGroups][]protocol.Skipped
	// source and ignored count all the files in those two groups, listed or not.
	source, ignored int
}

func (l *omissions) add(path string, e *entry) {
	o, group := e.omission(), omittedSource
	switch {
	case e.isExcluded():
		group = omittedExcluded
	case !o.reason.IsLoss():
		group = omittedContentless
	case o.ignored:
		group = omittedIgnored
		l.ignored++
	default:
		l.source++
	}
	if len(l.lists[group]) < protocol.MaxSkipped {
		skipped := protocol.Skipped{Path: protocol.EncodePath(path), Reason: o.reason, Ignored: o.ignored && o.reason.IsLoss()}
		l.lists[group] = append(l.lists[group], skipped)
	}
}

func (l *omissions) first() []protocol.Skipped {
	all := append([]protocol.Skipped{}, slices.Concat(l.lists[:]...)...)
	return all[:min(len(all), protocol.MaxSkipped)]
}

// eachSkipped calls visit for each skipped entry at or under e, along with the entry at the same path in the other tree. It
// visits excluded entries only if excluded is set.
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
