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
	// pruneBatch keeps the store free for others while many receipts are deleted.
	pruneBatch = 2000
)

var errYoung = errors.New("the receipt is too young to prune")

// Prune deletes the receipts from before cutoff, and leaves an anchor that the rest
// are checked from. It deletes nothing if those do not verify, since that would
// hide the tampering.
func (r *Log) Prune(ctx context.Context, cutoff time.Time) error {
	head := r.latest()
	start := head.start()
	end, err := start.follow(ctx, r.db, head.pruned(), func(at chain, stored store.Receipt) error {
		var receipt protocol.Receipt
		if err := json.Unmarshal([]byte(stored.Entry), &receipt); err != nil {
			return err
		} else if at.Seq > head.Seq || !receipt.Time.Before(cutoff) {
			return errYoung
		}
		return nil
	})
	if err != nil && !errors.Is(err, errYoung) {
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
