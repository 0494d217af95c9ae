package audit

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/carrel-dev/carrel/server/internal/store"
)

const (
	// ChainFile is the file in the state folder that holds the MAC key and the head of the chain.
	ChainFile    = "receipts.json"
	chainVersion = 1
	// anchorVersion is the file's format once receipts have been pruned.
	anchorVersion = 2
)

// chain is the MAC key and the number and MAC of the latest receipt (the head). It is stored outside the database, so that
// someone who can edit only the database can neither forge receipts nor delete them unnoticed.
type chain struct {
	Version int    `json:"version"`
	Key     []byte `json:"key"`
	Seq     int64  `json:"seq"`
	MAC     []byte `json:"mac"`
	// Anchor is the last receipt that was pruned.
	Anchor *anchor `json:"anchor,omitempty"`
}

type anchor struct {
	Seq int64  `json:"seq"`
	MAC []byte `json:"mac"`
}

// start returns the chain as it stood before the oldest receipt that is kept.
func (c chain) start() chain {
	if c.Anchor == nil {
		return chain{Key: c.Key}
	}
	return chain{Key: c.Key, Seq: c.Anchor.Seq, MAC: c.Anchor.MAC}
}

// pruned returns the number of the last pruned receipt. Receipts up to that number may still be in the store, but they are
// not verified and so must not be shown.
func (c chain) pruned() int64 {
	if c.Anchor == nil {
		return math.MinInt64
	}
	return c.Anchor.Seq
}

// reachedBy fails if the stored receipts, which lead to end, stop before the head c.
func (c chain) reachedBy(end chain) error {
	if end.Seq < c.Seq {
		return fmt.Errorf("%w: it ends at receipt %d, but %d were written", ErrBroken, end.Seq, c.Seq)
	}
	return nil
}

func readChain(dir string) (chain, error) {
	return store.ReadVersioned(filepath.Join(dir, ChainFile), anchorVersion, func(c chain) bool {
		// The receipt for a pruning always follows its anchor.
		return len(c.Key) == sha256.Size && (c.Anchor == nil || c.Anchor.Seq > 0 && c.Anchor.Seq < c.Seq)
	})
}

func (c chain) write(dir string) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return store.WriteFile(filepath.Join(dir, ChainFile), append(data, '\n'))
}

// extend returns the chain with entry as its next receipt.
func (c chain) extend(entry string) chain {
	c.Seq++
	mac := hmac.New(sha256.New, c.Key)
	mac.Write(c.MAC)
	mac.Write(binary.BigEndian.AppendUint64(nil, uint64(c.Seq))) //nolint:gosec // Never negative.
	mac.Write([]byte(entry))
	c.MAC = mac.Sum(nil)
	return c
}

// ErrBroken is wrapped by each error that shows the log was tampered with.
var ErrBroken = errors.New("the receipt log is broken")

// follow extends the chain over the stored receipts that come after a number, and calls visit for each. It stops at the last
// receipt, or at the first that does not verify.
func (c chain) follow(ctx context.Context, db Store, after int64, visit func(chain, store.Receipt) error) (chain, error) {
	for {
		page, err := db.ReceiptsAfter(ctx, after, 1000)
		if err != nil || len(page) == 0 {
			return c, err
		}
		for _, receipt := range page {
			next := c.extend(receipt.Entry)
			if receipt.Seq != next.Seq {
				return c, fmt.Errorf("%w: receipt %d stands where %d should", ErrBroken, receipt.Seq, next.Seq)
			}
			if !hmac.Equal(receipt.MAC, next.MAC) {
				return c, fmt.Errorf("%w: receipt %d was altered", ErrBroken, receipt.Seq)
			}
			if err := visit(next, receipt); err != nil {
				return c, err
			}
			c = next
		}
		after = c.Seq
	}
}

// Verify checks every unpruned receipt against the key, anchor and head in dir, and returns how many are valid. A server may
// be writing and pruning meanwhile.
func Verify(ctx context.Context, db Store, dir string) (int64, error) {
	for {
		// The head is written after its receipt, so reading it first means
		// that the database must reach it.
		head, err := readChain(dir)
		if err != nil {
			return 0, err
		}
		valid, err := head.verify(ctx, db)
		if later, readErr := readChain(dir); err == nil || readErr != nil || later.start().Seq == head.start().Seq {
			return valid, err
		}
	}
}

func (c chain) verify(ctx context.Context, db Store) (int64, error) {
	start, calls := c.start(), toolCalls{}
	end, err := start.follow(ctx, db, c.pruned(), func(at chain, stored store.Receipt) error {
		if at.Seq == c.Seq && !hmac.Equal(at.MAC, c.MAC) {
			return fmt.Errorf("%w: receipt %d is not the recorded head", ErrBroken, at.Seq)
		}
		return calls.check(stored)
	})
	if err == nil {
		err = c.reachedBy(end)
	}
	return end.Seq - start.Seq, err
}
