package audit

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	pruneInterval = time.Hour
	// pruneBatch is how many receipts one statement deletes, so that other users of the store do not wait long.
	pruneBatch = 2000
)

var errTooRecent = errors.New("the receipt is too young to prune")

// Prune deletes the receipts from before cutoff. It saves the last one's MAC as the anchor from which the rest are verified.
// If the old receipts do not verify it deletes nothing, since that would hide the tampering.
func (r *Log) Prune(ctx context.Context, cutoff time.Time) error {
	head := r.latest()
	start := head.start()
	end, err := start.follow(ctx, r.db, head.pruned(), func(at chain, stored store.Receipt) error {
		var receipt protocol.Receipt
		if err := json.Unmarshal([]byte(stored.Entry), &receipt); err != nil {
			return err
		}
		if at.Seq > head.Seq || !receipt.Time.Before(cutoff) {
			return errTooRecent
		}
		return nil
	})
	if err != nil && !errors.Is(err, errTooRecent) {
		return err
	}
	if end.Seq > start.Seq {
		if err := r.anchorAt(end); err != nil {
			return err
		}
	}
	// This also finishes what a crash interrupted.
	for removed := int64(pruneBatch); removed == pruneBatch; {
		if removed, err = r.db.RemoveReceipts(ctx, end.Seq, pruneBatch); err != nil {
			return err
		}
	}
	return nil
}

func (r *Log) anchorAt(at chain) error {
	err := r.Record(protocol.Receipt{
		Action: "receipts.prune", Verdict: Event, Reason: "they were older than receipts.retention",
		Detail: map[string]string{"through": strconv.FormatInt(at.Seq, 10)},
	})
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.head
	next.Version, next.Anchor = anchorVersion, &anchor{at.Seq, at.MAC}
	if err := next.write(r.dir); err != nil {
		return err
	}
	r.head = next
	return nil
}

// Retain prunes what is older than retention, now and each hour, until ctx ends.
func (r *Log) Retain(ctx context.Context, retention time.Duration) {
	for ctx.Err() == nil {
		if err := r.Prune(ctx, r.now().Add(-retention)); err != nil && ctx.Err() == nil {
			r.log.Error("old receipts were not pruned", "error", err)
		}
		select {
		case <-time.After(pruneInterval):
		case <-ctx.Done():
		}
	}
}
