package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// searchPage is how many receipts one query reads.
const searchPage = 1000

// Query selects receipts. An empty field matches every receipt.
type Query struct {
	User string
	// Unowned adds the receipts that belong to no user to those of User.
	Unowned bool
	// Action also matches the actions under it: "container" matches "container.start".
	Action, Verdict, Session string
	// Text holds words that must all be in the receipt, in any case and any order.
	Text string
	// Names gives the names of sessions and projects by id, so that Text finds those too.
	Names map[string]string
	Since time.Time
	// After and Before are exclusive bounds on the sequence number.
	After, Before int64
	Limit         int
}

func (q Query) matches(r protocol.Receipt) bool {
	return (q.Action == "" || strings.HasPrefix(r.Action+".", q.Action+".")) &&
		cmp.Or(q.Verdict, r.Verdict) == r.Verdict && cmp.Or(q.Session, r.Session) == r.Session &&
		(q.Text == "" || hasWords(searchText(r, q.Names), q.Text))
}

// verdictWords are the verdicts as the Activity page shows them.
var verdictWords = map[string]string{Allow: "allowed", Deny: "denied", Event: "happened"}

// searchText returns what Query.Text is matched against: the words of the receipt's row on the Activity page, except the
// time, and the ids of its session and project.
func searchText(r protocol.Receipt, names map[string]string) string {
	parts := []string{r.Action, r.Verdict, verdictWords[r.Verdict], r.Reason + "."}
	if r.Count > 1 {
		parts = append(parts, fmt.Sprintf("×%d", r.Count))
	}
	if r.Session != "" {
		parts = append(parts, "session", r.Session, names[r.Session])
	}
	for key, value := range r.Detail {
		switch key {
		case protocol.AskTool:
			parts = append(parts, value+":")
		case "project":
			parts = append(parts, key, value, names[value])
		default:
			parts = append(parts, key, value)
		}
	}
	return strings.Join(parts, " ")
}

func hasWords(text, words string) bool {
	text = strings.ToLower(text)
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(words)), func(word string) bool { return !strings.Contains(text, word) })
}

// Search returns the last receipts that match, newest first.
func (r *Log) Search(ctx context.Context, q Query) ([]protocol.Receipt, error) {
	found, after := []protocol.Receipt{}, max(q.After, r.latest().pruned())
	for before, size := cmp.Or(q.Before, math.MaxInt64), min(q.Limit, searchPage); ; size = searchPage {
		page, err := r.db.ReceiptsBefore(ctx, store.ReceiptFilter{User: q.User, Unowned: q.Unowned}, before, size)
		if err != nil || len(page) == 0 {
			return found, err
		}
		for _, stored := range page {
			before = stored.Seq
			if before <= after {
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
				found = append(found, receipt)
				if len(found) == q.Limit {
					return found, nil
				}
			}
		}
	}
}

// List returns the last receipts before a sequence number, newest first. If user is not empty, it returns only that user's.
func (r *Log) List(ctx context.Context, user string, before int64, limit int) ([]protocol.Receipt, error) {
	return r.Search(ctx, Query{User: user, Before: before, Limit: limit})
}
