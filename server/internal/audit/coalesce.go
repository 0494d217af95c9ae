package audit

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// flushInterval is how long repeats are counted before the count is written.
	flushInterval = time.Minute
	// maxKinds bounds the kinds of receipt that Coalesce counts separately between two flushes. Further kinds share one count.
	maxKinds = 1024
	// maxSubjects is the same bound for CoalesceBy. It applies to each session, action and verdict separately, so that a flood
	// of refusals cannot crowd out other receipts.
	maxSubjects = 200
)

// kindKey identifies a kind of receipt. Receipts with the same key are repeats.
type kindKey struct{ user, session, action, verdict, reason string }

// Coalesce records an event that an untrusted party can cause at any rate, such as a refusal. The first receipt of its kind is
// written at once. Repeats are merged into one count, which the next Flush writes with the detail of the last repeat. The
// action and the reason must not contain text that the untrusted party chose.
func (r *Log) Coalesce(receipt protocol.Receipt) {
	r.OnEvent(receipt)
	if r.count(receipt) {
		r.tryAppend(receipt)
	}
}

// count reports whether a receipt is the first of its kind since the last Flush. If it is a repeat, count adds it to the
// total.
func (r *Log) count(receipt protocol.Receipt) (first bool) {
	r.countMu.Lock()
	defer r.countMu.Unlock()
	key := kindKey{receipt.User, receipt.Session, receipt.Action, receipt.Verdict, receipt.Reason}
	if r.kinds[key] == nil {
		if len(r.kinds) < maxKinds {
			r.kinds[key] = &protocol.Receipt{}
			return true
		}
		key, receipt = kindKey{}, protocol.Receipt{Action: "overflow", Verdict: Event, Reason: "too many kinds of refusal to list"}
	}
	receipt.Count = 1
	if earlier := r.kinds[key]; earlier != nil {
		receipt.Count += earlier.Count
	}
	r.kinds[key] = &receipt
	return false
}

type subjectKey struct{ reason, subject string }

// subjectCount is what CoalesceBy knows of one subject since the last Flush.
type subjectCount struct {
	// repeats is the last repeat, with the number of repeats as its Count. Log.foldMu guards it.
	repeats protocol.Receipt
	// written is closed when the write of the first receipt has ended, with the result err.
	written chan struct{}
	err     error
}

// CoalesceBy is Coalesce for a session's decisions. It counts each subject, such as a host, separately, and the
// sandbox may have chosen the subject. It returns once the subject's first receipt is on disk.
// If it fails, the caller must not grant what the receipt describes.
func (r *Log) CoalesceBy(subject string, receipt protocol.Receipt) error {
	r.OnEvent(receipt)
	r.countMu.Lock()
	group := kindKey{session: receipt.Session, action: receipt.Action, verdict: receipt.Verdict}
	counts := r.subjects[group]
	if counts == nil {
		counts = map[subjectKey]*subjectCount{}
		r.subjects[group] = counts
	}
	key := subjectKey{receipt.Reason, subject}
	if counts[key] == nil && len(counts) >= maxSubjects {
		key, receipt.Reason = subjectKey{}, "one of too many kinds to list; the detail is the last one's"
	}
	if count := counts[key]; count != nil {
		receipt.Count = count.repeats.Count + 1
		count.repeats = receipt
		r.countMu.Unlock()
		<-count.written
		return count.err
	}
	count := &subjectCount{written: make(chan struct{})}
	counts[key] = count
	r.countMu.Unlock()

	defer close(count.written)
	count.err = r.append(receipt)
	if count.err != nil {
		r.countMu.Lock()
		defer r.countMu.Unlock()
		delete(counts, key) // The next receipt for this subject tries the write again.
	}
	return count.err
}

// Flush writes the counts of repeats, and starts counting afresh.
func (r *Log) Flush() {
	r.countMu.Lock()
	repeats := slices.Collect(maps.Values(r.kinds))
	for _, counts := range r.subjects {
		for _, count := range counts {
			repeats = append(repeats, &count.repeats)
		}
	}
	clear(r.kinds)
	clear(r.subjects)
	r.countMu.Unlock()
	for _, receipt := range repeats {
		if receipt.Count > 0 {
			r.tryAppend(*receipt)
		}
	}
}

// Run calls Flush every flushInterval, and a last time when ctx ends.
func (r *Log) Run(ctx context.Context) {
	ticker := time.NewTicker(flushInterval)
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
