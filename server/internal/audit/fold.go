package audit

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// foldWindow is how long repeats are counted before they are written.
	foldWindow = time.Minute
	// maxFolds bounds the kinds of repeat in one window. Further kinds are
	// counted together.
	maxFolds = 1024
	// maxSubjects bounds the kinds that FoldOn lists for a session in one window.
	// Each action and verdict has as many, so that refusals crowd out nothing else.
	maxSubjects = 200
)

type foldKey struct{ user, session, action, verdict, reason string }

// Fold records something that others can make happen without end, such as a
// refusal. The first of its kind is written at once. Repeats are counted, and
// written as one receipt, with the last one's detail, at the next Flush. The
// action and reason must not hold text that the other party chose.
func (r *Log) Fold(receipt protocol.Receipt) {
	if r.OnEvent(receipt); r.count(receipt) {
		r.tryAppend(receipt)
	}
}

// count reports whether receipt is the first of its kind, and else counts it.
func (r *Log) count(receipt protocol.Receipt) (first bool) {
	r.foldMu.Lock()
	defer r.foldMu.Unlock()
	key := foldKey{receipt.User, receipt.Session, receipt.Action, receipt.Verdict, receipt.Reason}
	if r.folds[key] == nil {
		if len(r.folds) < maxFolds {
			r.folds[key] = &protocol.Receipt{}
			return true
		}
		key, receipt = foldKey{}, protocol.Receipt{Action: "overflow", Verdict: Event, Reason: "too many kinds of refusal to list"}
	}
	receipt.Count = 1
	if earlier := r.folds[key]; earlier != nil {
		receipt.Count += earlier.Count
	}
	r.folds[key] = &receipt
	return false
}

type subjectKey struct{ reason, subject string }

// FoldOn is Fold for a session's decisions, which are told apart by a subject that
// the sandbox chose. A caller that is about to grant one must not go on after an error.
func (r *Log) FoldOn(subject string, receipt protocol.Receipt) error {
	r.OnEvent(receipt)
	r.foldMu.Lock()
	budget := foldKey{session: receipt.Session, action: receipt.Action, verdict: receipt.Verdict}
	kinds := r.subjects[budget]
	if kinds == nil {
		kinds = map[subjectKey]*protocol.Receipt{}
		r.subjects[budget] = kinds
	}
	key := subjectKey{receipt.Reason, subject}
	if kinds[key] == nil && len(kinds) >= maxSubjects {
		key, receipt.Reason = subjectKey{}, "one of too many kinds to list; the detail is the last one's"
	}
	earlier, counted := kinds[key], receipt
	if earlier != nil {
		counted.Count = earlier.Count + 1
	}
	kinds[key] = &counted
	r.foldMu.Unlock()
	if earlier != nil {
		return nil
	}
	err := r.append(receipt)
	if err != nil {
		r.foldMu.Lock()
		defer r.foldMu.Unlock()
		delete(kinds, key)
	}
	return err
}

// Flush writes the counts that Fold has gathered.
func (r *Log) Flush() {
	r.foldMu.Lock()
	folds := slices.Collect(maps.Values(r.folds))
	for _, kinds := range r.subjects {
		folds = slices.AppendSeq(folds, maps.Values(kinds))
	}
	clear(r.folds)
	clear(r.subjects)
	r.foldMu.Unlock()
	for _, receipt := range folds {
		if receipt.Count > 0 {
			r.tryAppend(*receipt)
		}
	}
}

// Run flushes every foldWindow until ctx ends, and once more then.
func (r *Log) Run(ctx context.Context) {
	ticker := time.NewTicker(foldWindow)
	defer ticker.Stop()
	defer r.Flush()
	for {
		select {
		case <-ticker.C:
			r.Flush()
		case <-ctx.Done():
			return
		}
	}
}
