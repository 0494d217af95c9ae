package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Health fails unless the server answers.
func (c *Client) Health(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, http.MethodGet, "/healthz", nil)
	return err
}

// Ready fails unless the server can also start sandboxes and keep records.
func (c *Client) Ready(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, http.MethodGet, "/readyz", nil)
	return err
}

// Alerts returns the latest alerts, newest first.
func (c *Client) Alerts(ctx context.Context) ([]protocol.Alert, error) {
	return call[[]protocol.Alert](ctx, c, http.MethodGet, "/api/alerts", nil)
}

// ReceiptQuery picks a page of receipts. Its zero value is the latest 100.
type ReceiptQuery struct {
	// Before limits the page to lower sequence numbers.
	Before int64
	Limit  int
	// Action also matches the actions under it: "container" matches "container.start".
	Action, Verdict, Session string
	// Text is searched for, ignoring case, in the action, the reason and the details.
	Text  string
	Since time.Time
}

// Receipts returns a page of receipts, newest first.
func (c *Client) Receipts(ctx context.Context, q ReceiptQuery) ([]protocol.Receipt, error) {
	query := url.Values{}
	for key, value := range map[string]string{"action": q.Action, "verdict": q.Verdict, "session": q.Session, "text": q.Text} {
		if value != "" {
			query.Set(key, value)
		}
	}
	if q.Before != 0 {
		query.Set("before", strconv.FormatInt(q.Before, 10))
	}
	if q.Limit != 0 {
		query.Set("limit", strconv.Itoa(q.Limit))
	}
	if !q.Since.IsZero() {
		query.Set("since", q.Since.UTC().Format(time.RFC3339Nano))
	}
	return call[[]protocol.Receipt](ctx, c, http.MethodGet, "/api/receipts?"+query.Encode(), nil)
}
