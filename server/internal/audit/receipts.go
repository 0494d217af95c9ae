// Package audit is the append-only, hash-chained log of receipts: one for each decision and each notable event.
package audit

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The verdicts of a receipt.
const (
	Allow = "allow"
	Deny  = "deny"
	Event = "event"
)

// Invalid is the value of a receipt's "credential" detail when the credential was not genuine.
const Invalid = "invalid"

// Store is where receipts are kept.
type Store interface {
	AddReceipt(ctx context.Context, r store.Receipt) error
	ReceiptsAfter(ctx context.Context, seq int64, limit int) ([]store.Receipt, error)
	ReceiptsBefore(ctx context.Context, whose store.ReceiptFilter, seq int64, limit int) ([]store.Receipt, error)
	RemoveReceipts(ctx context.Context, through int64, limit int) (int64, error)
}

// Log is the audit log. Only one may be open on a store. There are four ways to add a receipt:
//
//   - Record writes it, and returns any failure. Use it before granting something.
//   - TryRecord writes it, and only logs a failure. Use it for what has already happened.
//   - Coalesce merges repeats into one count a minute. Use it for what an untrusted party can cause at any rate.
//   - CoalesceBy merges repeats by subject, and returns any failure. Use it for a sandbox's requests.
type Log struct {
	// OnEvent is called at once for every receipt, even one that is only counted. OnFailure is called for each receipt that
	// could not be written. They must not block, and may be replaced only before the Log is shared.
	OnEvent   func(protocol.Receipt)
	OnFailure func()

	db  Store
	dir string
	log *slog.Logger
	now func() time.Time

	mu   sync.Mutex // Held across each append, since every receipt's MAC depends on the one before.
	head chain

	// countMu guards the counts of repeats, and is never held across I/O.
	countMu sync.Mutex
	// kinds holds the repeats that Coalesce has counted since the last Flush.
	kinds map[kindKey]*protocol.Receipt
	// subjects holds those that CoalesceBy has counted, by session, action and verdict.
	subjects map[kindKey]map[subjectKey]*subjectCount
}

// Open continues the log whose key and head are in dir, or starts one.
func Open(ctx context.Context, db Store, dir string, log *slog.Logger, now func() time.Time) (*Log, error) {
	last, err := db.ReceiptsBefore(ctx, store.ReceiptFilter{}, math.MaxInt64, 1)
	if err != nil {
		return nil, err
	}
	head, err := readChain(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if len(last) > 0 {
			return nil, fmt.Errorf("%s is missing, and the receipts cannot be checked or continued without it: restore it from a backup",
				filepath.Join(dir, ChainFile))
		}
		head = chain{Version: chainVersion, Key: make([]byte, sha256.Size)}
		rand.Read(head.Key)
		err = head.write(dir)
	}
	if err != nil {
		return nil, err
	}
	// A crash can leave the head behind the store, so it is moved forward here. It never moves back: if the last receipts
	// were deleted, the gap remains for Verify to find.
	head, err = head.follow(ctx, db, head.Seq, func(chain, store.Receipt) error { return nil })
	if err != nil && !errors.Is(err, ErrBroken) {
		return nil, err
	}
	var stored int64
	if len(last) > 0 {
		stored = last[0].Seq
	}
	if stored != head.Seq {
		log.Error(`the receipt log does not end at its recorded head; run "carrel receipts verify"`, "stored", stored, "head", head.Seq)
	}
	head.Seq = max(head.Seq, stored)
	return &Log{
		OnEvent: func(protocol.Receipt) {}, OnFailure: func() {},
		db: db, dir: dir, log: log, now: now, head: head,
		kinds: map[kindKey]*protocol.Receipt{}, subjects: map[kindKey]map[subjectKey]*subjectCount{},
	}, nil
}

func (r *Log) latest() chain {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.head
}

// Record appends a receipt and returns once it is on disk. If it fails, the caller must not grant what the receipt
// describes.
func (r *Log) Record(receipt protocol.Receipt) error {
	r.OnEvent(receipt)
	return r.append(receipt)
}

func (r *Log) append(receipt protocol.Receipt) (err error) {
	defer func() {
		if err != nil {
			r.OnFailure()
		}
	}()
	r.mu.Lock()
	defer r.mu.Unlock()
	receipt.Seq = r.head.Seq + 1
	receipt.Time = r.now().UTC().Truncate(time.Millisecond)
	receipt.Count = max(receipt.Count, 1)
	entry, err := json.Marshal(receipt)
	if err != nil {
		return err
	}
	next := r.head.extend(string(entry))
	// The caller's context is not used: a client must not be able to avoid the receipt by hanging up.
	if err := r.db.AddReceipt(context.Background(), store.Receipt{Seq: next.Seq, Entry: string(entry), MAC: next.MAC}); err != nil {
		return fmt.Errorf("writing a receipt: %w", err)
	}
	r.head = next
	if err := next.write(r.dir); err != nil {
		return fmt.Errorf("writing the head of the receipt log: %w", err)
	}
	return nil
}

// TryRecord is Record for something that has already happened. It logs a failure instead of returning it.
func (r *Log) TryRecord(receipt protocol.Receipt) {
	r.OnEvent(receipt)
	r.tryAppend(receipt)
}

func (r *Log) tryAppend(receipt protocol.Receipt) {
	if err := r.append(receipt); err != nil {
		r.log.Error("a receipt was lost", "action", receipt.Action, "verdict", receipt.Verdict, "reason", receipt.Reason, "error", err)
	}
}
