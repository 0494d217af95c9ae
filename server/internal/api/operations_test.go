package api

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/identity/login"
	"github.com/carrel-dev/carrel/server/internal/ops/health"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (f *fixture) asOperator(path string) string {
	reply := httptest.NewRecorder()
	f.server.OperatorHandler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply.Body.String()
}

func TestReceiptsAndAlertsAreShownOnlyToTheirUser(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Watchers = login.Users{"watcher"} })
	for range 20 {
		f.Receipts.Coalesce(protocol.Receipt{
			User: "alice", Action: "egress", Verdict: audit.Deny, Detail: map[string]string{protocol.AskHost: "mark-alice"},
		})
	}
	f.Receipts.Coalesce(protocol.Receipt{Action: "proxy", Verdict: audit.Deny, Reason: "mark-nobody"})
	for _, path := range []string{"/api/alerts", "/api/receipts", "/api/receipts?text=mark&verdict=deny&user=alice"} {
		sees := func(user, body, want string) {
			for _, mark := range []string{"mark-alice", "mark-nobody"} {
				if strings.Contains(body, mark) != strings.Contains(want, mark) {
					t.Errorf("%s showed %s %s", path, user, body)
				}
			}
		}
		for user, want := range map[string]string{"alice": "mark-alice", "bob": "", LocalUser: "", "watcher": "mark-nobody"} {
			sees(user, f.want(http.StatusOK, "GET "+path, "", bearer(f.credential(user, auth.API))).body, want)
		}
		sees("the operator", f.asOperator(path), "mark-alice mark-nobody")
	}
	token := bearer(f.credential("bob", auth.API))
	for _, query := range []string{
		"verdict=maybe", "since=today", "limit=0", "limit=1001", "before=x", "text=%zz", "text=" + strings.Repeat("a", maxFilter+1),
	} {
		f.want(http.StatusBadRequest, "GET /api/receipts?"+query, "", token)
	}
}

func TestOnlyTheOperatorIsToldWhyTheServerIsNotReady(t *testing.T) {
	f := newFixture(t, func(o *Options) {
		o.Health.Checks = []health.Check{{Name: "engine", Run: func(context.Context) error { return errors.New("/private/path") }}}
	})
	f.want(http.StatusOK, "GET /healthz", "")
	public := f.want(http.StatusServiceUnavailable, "GET /readyz", "").body
	private := f.asOperator("/readyz")
	if !strings.Contains(public, "engine") || strings.Contains(public, "private") || !strings.Contains(private, "private") {
		t.Errorf("got %s, and the operator %s", public, private)
	}
}
