package audit

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/store"
)

// ErrPruned means that some of the receipts that were asked for have been pruned.
var ErrPruned = errors.New("receipts have been pruned")

// Export writes the receipts after a sequence number as JSON lines, and returns the last number written. Each line is the
// stored JSON with "mac" added as the last key, and is verified against the receipt before it. If after is 0, the export
// starts at the oldest unpruned receipt.
func Export(ctx context.Context, db Store, dir string, after int64, to io.Writer) (int64, error) {
	for {
		head, err := readChain(dir)
		if err != nil {
			return after, err
		}
		after, err = head.export(ctx, db, after, to)
		// If the server pruned meanwhile, the gap is not tampering, and the export tries again.
		if later, readErr := readChain(dir); err == nil || readErr != nil || later.pruned() == head.pruned() || later.pruned() < after {
			return after, err
		}
	}
}

func (c chain) export(ctx context.Context, db Store, after int64, to io.Writer) (int64, error) {
	from := c.start()
	if after != 0 && after < from.Seq {
		return after, fmt.Errorf("%w through %d: go on after that one", ErrPruned, from.Seq)
	}
	if after > from.Seq {
		last, err := db.ReceiptsAfter(ctx, after-1, 1)
		if err != nil {
			return after, err
		}
		if len(last) == 0 || last[0].Seq != after {
			return after, fmt.Errorf("there is no receipt %d: the log was restored from a backup, or cut", after)
		}
		from.Seq, from.MAC = after, last[0].MAC
	}
	out := bufio.NewWriter(to)
	end, err := from.follow(ctx, db, from.Seq, func(_ chain, stored store.Receipt) error {
		_, err := fmt.Fprintf(out, "%s,\"mac\":\"%x\"}\n", strings.TrimSuffix(stored.Entry, "}"), stored.MAC)
		return err
	})
	if err == nil {
		err = c.reachedBy(end)
	} else if end.Seq == from.Seq {
		return after, err
	}
	return end.Seq, errors.Join(err, out.Flush())
}
