package gate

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
	chainFile    = "receipts.json"
	chainVersion = 1
)

// chain is the key and the latest head. It lives outside the database, so that
// whoever can edit only the database can neither forge it nor cut it unseen.
type chain struct {
	Version int    `json:"version"`
	Key     []byte `json:"key"`
	Seq     int64  `json:"seq"`
	MAC     []byte `json:"mac"`
}

func readChain(dir string) (chain, error) {
	return store.ReadVersioned(filepath.Join(dir, chainFile), chainVersion, func(c chain) bool { return len(c.Key) == sha256.Size })
}

func (c chain) write(dir string) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return store.WriteFile(filepath.Join(dir, chainFile), append(data, '\n'))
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

// follow extends the chain over the stored receipts after its head, calling
// visit at each, until they end or one does not fit.
func (c chain) follow(ctx context.Context, db Store, after int64, visit func(chain) error) (chain, error) {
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
			if err := visit(next); err != nil {
				return c, err
			}
			c = next
		}
		after = c.Seq
	}
}

// Verify checks every receipt against the key and head in dir, and returns how
// many are sound. A server may be writing meanwhile.
func Verify(ctx context.Context, db Store, dir string) (int64, error) {
	// The head is written after its receipt, so reading it first means
	// that the database must reach it.
	head, err := readChain(dir)
	if err != nil {
		return 0, err
	}
	end, err := chain{Key: head.Key}.follow(ctx, db, math.MinInt64, func(at chain) error {
		if at.Seq == head.Seq && !hmac.Equal(at.MAC, head.MAC) {
			return fmt.Errorf("%w: receipt %d is not the recorded head", ErrBroken, at.Seq)
		}
		return nil
	})
	if err == nil && end.Seq < head.Seq {
		err = fmt.Errorf("%w: it ends at receipt %d, but %d were written", ErrBroken, end.Seq, head.Seq)
	}
	return end.Seq, err
}
