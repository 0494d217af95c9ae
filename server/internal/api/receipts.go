package api

import (
	"context"
	"errors"
	"math"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	defaultReceipts = 100
	maxReceipts     = 1000
	maxFilter       = 256
	searchTimeout   = 10 * time.Second
)

// seesAll reports whether the caller is the operator, and not acting as a named user.
func (c *call) seesAll() bool { return c.operator && c.r.Header.Get(protocol.OperatorHeader) == "" }

// seesUnowned reports whether the caller may see the receipts and alerts that belong to no user.
func (s *Server) seesUnowned(c *call) bool {
	return s.Laptop && c.user == LocalUser || s.Watchers.Has(c.user)
}

func (s *Server) listAlerts(c *call) (any, error) {
	return s.Alerts.List(func(user string) bool { return c.seesAll() || user == c.user || user == "" && s.seesUnowned(c) }), nil
}

func (s *Server) listReceipts(c *call) (any, error) {
	query, err := receiptQuery(c.r.URL.RawQuery)
	if err != nil {
		return nil, err
	}
	if !c.seesAll() {
		query.User, query.Unowned = c.user, s.seesUnowned(c)
	}
	query.Names = s.namesFor(c)
	ctx, cancel := context.WithTimeout(c.r.Context(), searchTimeout)
	defer cancel()
	found, err := s.Receipts.Search(ctx, query)
	if errors.Is(err, context.DeadlineExceeded) {
		err = protocol.Errorf(protocol.CodeUnavailable,
			`the search took over %v: narrow it with "since" or "before", or use "carrel receipts export"`, searchTimeout)
	}
	return found, err
}

// namesFor returns, by id, the names of the projects and sessions that the caller may see.
func (s *Server) namesFor(c *call) map[string]string {
	projects, sessions := s.Projects.List(c.user), s.Sessions.List(c.user)
	if c.seesAll() {
		projects, sessions = s.Projects.All(), s.Sessions.All()
	}
	names := map[string]string{}
	for _, p := range projects {
		names[p.ID] = p.Name
	}
	for _, session := range sessions {
		names[session.ID] = session.View().Session.Name
	}
	return names
}

func receiptQuery(raw string) (q audit.Query, err error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, protocol.Errorf(protocol.CodeInvalid, "the query must be percent-encoded")
	}
	q = audit.Query{Action: values.Get("action"), Verdict: values.Get("verdict"), Session: values.Get("session"), Text: values.Get("text")}
	if max(len(q.Action), len(q.Session), len(q.Text)) > maxFilter {
		return q, protocol.Errorf(protocol.CodeInvalid, "a filter is at most %d bytes", maxFilter)
	}
	if !slices.Contains([]string{"", audit.Allow, audit.Deny, audit.Event}, q.Verdict) {
		return q, protocol.Errorf(protocol.CodeInvalid, `"verdict" must be allow, deny or event`)
	}
	if since := values.Get("since"); since != "" {
		if q.Since, err = time.Parse(time.RFC3339, since); err != nil {
			return q, protocol.Errorf(protocol.CodeInvalid, `"since" must be a time like 2030-01-31T09:00:00Z`)
		}
	}
	if q.Before, err = numberIn(values, "before", math.MaxInt64, math.MaxInt64); err != nil {
		return q, err
	}
	limit, err := numberIn(values, "limit", defaultReceipts, maxReceipts)
	q.Limit = int(limit)
	return q, err
}

func (c *call) queryNumber(key string, fallback, maximum int64) (int64, error) {
	return numberIn(c.r.URL.Query(), key, fallback, maximum)
}

func numberIn(query url.Values, key string, fallback, maximum int64) (int64, error) {
	text := query.Get(key)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 || n > maximum {
		return 0, protocol.Errorf(protocol.CodeInvalid, "%q must be a whole number from 1 to %d", key, maximum)
	}
	return n, nil
}
