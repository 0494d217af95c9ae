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

// Invalid is the detail "credential" of a receipt for one that was not genuine.
const Invalid = "invalid"

// Store is where receipts are kept.
type Store interface {
	AddReceipt(ctx context.Context, r store.Receipt) error
	ReceiptsAfter(ctx context.Context, seq int64, limit int) ([]store.Receipt, error)
	ReceiptsBefore(ctx context.Context, whose store.ReceiptFilter, seq int64, limit int) ([]store.Receipt, error)
	RemoveReceipts(ctx context.Context, through int64, limit int) (int64, error)
}

// Log is the log. Only one may be open on a store.
type Log struct {
	// OnEvent hears of each event at once, folded or not, and OnFailure of each receipt that
	// was not written. They must not wait, and may be replaced before the log is shared.
	OnEvent   func(protocol.Receipt)
	OnFailure func()

	db  Store
	dir string
	log *slog.Logger
	now func() time.Time

	mu   sync.Mutex // Orders appends.
	head chain

	foldMu sync.Mutex
	folds  map[foldKey]*protocol.Receipt
	// subjects holds, by session, action and verdict, what FoldOn has gathered.
	subjects map[foldKey]map[subjectKey]*protocol.Receipt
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
			return nil, fmt.Errorf("%s is missing, and the receipts cannot be checked or continued without it: restore it from a backup", filepath.Join(dir, ChainFile))
		}
		head = chain{Version: chainVersion, Key: make([]byte, sha256.Size)}
		rand.Read(head.Key)
		err = head.write(dir)
	}
	if err != nil {
		return nil, err
	}
	// A crash can leave the head behind the store. The head never moves
	// back, so a tail that was cut stays a gap that Verify finds.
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
		db: db, dir: dir, log: log, now: now, head: head, folds: map[foldKey]*protocol.Receipt{}, subjects: map[foldKey]map[subjectKey]*protocol.Receipt{},
	}, nil
}

func (r *Log) latest() chain {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.head
}

// Record appends a receipt and returns once it is on disk. A caller that is
// about to grant something must not go on after an error.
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
	// Not the caller's context: hanging up must not erase the record.
	if err := r.db.AddReceipt(context.Background(), store.Receipt{Seq: next.Seq, Entry: string(entry), MAC: next.MAC}); err != nil {
		return fmt.Errorf("writing a receipt: %w", err)
	}
	r.head = next
	if err := next.write(r.dir); err != nil {
		return fmt.Errorf("writing the head of the receipt log: %w", err)
	}
	return nil
}

// Note records what has happened already, and logs a failure to do so.
func (r *Log) Note(receipt protocol.Receipt) {
	r.OnEvent(receipt)
	r.tryAppend(receipt)
}

func (r *Log) tryAppend(receipt protocol.Receipt) {
	if err := r.append(receipt); err != nil {
		r.log.Error("a receipt was lost", "action", receipt.Action, "verdict", receipt.Verdict, "reason", receipt.Reason, "error", err)
	}
}
