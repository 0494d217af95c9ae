package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/carrel-dev/carrel/server/protocol"
)

// ConsoleQuery picks entries of a console. The zero value starts at the oldest.
type ConsoleQuery struct {
	// After is a cursor: the Next of the page before.
	After int64
	// Level is the least serious level to include.
	Level protocol.ConsoleLevel
	Limit int
}

// Console returns one page of what a session's previews have logged. The text
// is the page's own: escape it before it reaches a terminal.
func (c *Client) Console(ctx context.Context, session string, q ConsoleQuery) (protocol.ConsoleEntries, error) {
	query := url.Values{}
	if q.After != 0 {
		query.Set("after", strconv.FormatInt(q.After, 10))
	}
	if q.Level != "" {
		query.Set("level", string(q.Level))
	}
	if q.Limit != 0 {
		query.Set("limit", strconv.Itoa(q.Limit))
	}
	return call[protocol.ConsoleEntries](ctx, c, http.MethodGet, sessionPath(session)+"/console?"+query.Encode(), nil)
}

// ClearConsole empties a session's console for every viewer.
func (c *Client) ClearConsole(ctx context.Context, session string) error {
	return c.remove(ctx, sessionPath(session)+"/console")
}
