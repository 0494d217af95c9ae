package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// searchPage is how many receipts are read in one turn at the store.
const searchPage = 1000

// Query picks receipts. An empty field matches any.
type Query struct {
	User string
	// Unowned adds, to a user's, those that belong to nobody.
	Unowned bool
	// Action also matches the actions under it: "container" matches "container.start".
	Action, Verdict, Session string
	// Text is looked for, in any case, in the action, the reason and the details.
	Text  string
	Since time.Time
	// After and Before are sequence numbers, which are left out.
	After, Before int64
	Limit         int
}

func (q Query) matches(r protocol.Receipt) bool {
	holds := func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(q.Text)) }
	return (q.Action == "" || strings.HasPrefix(r.Action+".", q.Action+".")) &&
		cmp.Or(q.Verdict, r.Verdict) == r.Verdict && cmp.Or(q.Session, r.Session) == r.Session &&
		(q.Text == "" || holds(r.Action) || holds(r.Reason) || slices.ContainsFunc(slices.Collect(maps.Values(r.Detail)), holds))
}

// Search returns the last receipts that match, newest first.
func (r *Receipts) Search(ctx context.Context, q Query) ([]protocol.Receipt, error) {
	found, after := []protocol.Receipt{}, max(q.After, r.latest().pruned())
	for before, size := cmp.Or(q.Before, math.MaxInt64), min(q.Limit, searchPage); ; size = searchPage {
		page, err := r.db.ReceiptsBefore(ctx, store.Whose{User: q.User, Unowned: q.Unowned}, before, size)
		if err != nil || len(page) == 0 {
			return found, err
		}
		for _, stored := range page {
			if before = stored.Seq; before <= after {
				return found, nil
			}
			var receipt protocol.Receipt
			if err := json.Unmarshal([]byte(stored.Entry), &receipt); err != nil {
				return nil, fmt.Errorf("receipt %d: %w", stored.Seq, err)
			}
			if receipt.Time.Before(q.Since) {
				return found, nil
			}
			if q.matches(receipt) {
				if found = append(found, receipt); len(found) == q.Limit {
					return found, nil
				}
			}
		}
	}
}

// List returns the last receipts before a sequence number, newest first. With
// a user, it returns only theirs.
func (r *Receipts) List(ctx context.Context, user string, before int64, limit int) ([]protocol.Receipt, error) {
	return r.Search(ctx, Query{User: user, Before: before, Limit: limit})
}
