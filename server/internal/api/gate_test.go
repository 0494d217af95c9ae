package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

// raise has p's session ask for a host, and returns the id of the approval.
func (f *fixture) raise(p person, subject string) string {
	gone, cancel := context.WithCancel(f.t.Context())
	cancel()
	who := approval.Asker{Project: testenv.Must(f.Projects.Find(p.name, p.session.Project.ID))(f.t), Session: p.session.ID}
	_, err := f.Egress.Gate.Ask(f.t.Context(), gone, approval.Request{Asker: who, Kind: protocol.AskHost, Subject: subject})
	refusal, _ := errors.AsType[*approval.Refusal](err)
	return refusal.Approval
}

func TestASessionsTokenSeesItsApprovalsAndCannotAnswer(t *testing.T) {
	f := newFixture(t)
	alice, bob := f.person("alice"), f.person("bob")
	f.raise(bob, "bob.test:443")
	token := f.token(alice, nil)
	s := f.open(token)
	s.send(protocol.WatchApprovals{})
	if got := expect[protocol.Approvals](s).Approvals; len(got) != 0 {
		t.Errorf("got %+v", got)
	}
	id := f.raise(alice, "a.test:443")
	if got := expect[protocol.Approvals](s).Approvals; len(got) != 1 || got[0].ID != id {
		t.Errorf("got %+v", got)
	}
	f.want(http.StatusForbidden, "POST /api/approvals/"+id, `{"verdict":"allow"}`, bearer(token))
	f.want(http.StatusBadRequest, "POST /api/approvals/"+id, `{}`, bearer(alice.apiToken))
	testenv.Check(t, alice.Answer(t.Context(), id, protocol.Answer{Verdict: protocol.VerdictAllow, Scope: protocol.ScopeSession}))
	if got := expect[protocol.Approvals](s).Approvals; len(got) != 0 || len(testenv.Must(alice.Rules(t.Context()))(t)) != 1 {
		t.Errorf("after the answer: %+v", got)
	}
	f.raise(alice, "b.test:443")
	testenv.Check(t, alice.RemoveSession(t.Context(), alice.session.ID))
	if left := len(testenv.Must(alice.Rules(t.Context()))(t)) + len(testenv.Must(alice.Approvals(t.Context()))(t)); left > 0 {
		t.Errorf("%d outlasted the session", left)
	}
}

func TestOnlyTheOperatorOpensPrivateAddressesOrRulesForEveryone(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	for _, rule := range []protocol.NewRule{{Private: true}, {Everyone: true}} {
		rule.Subject, rule.Verdict = "a.test", protocol.VerdictAllow
		_, err := alice.AddRule(t.Context(), rule)
		_ = testenv.Refused(t, err, protocol.CodeForbidden)
	}
}

func TestNoReplyHoldsASecretsValue(t *testing.T) {
	f := newFixture(t)
	token := bearer(f.person("alice").apiToken)
	for body, status := range map[string]int{
		`{"name":"KEY","value":"made-up","bindings":[{"host":"a.test"}]}`: http.StatusOK, `{"name":"KEY","value":"made-up\nb"}`: http.StatusBadRequest,
		`{"name":"KEY","value":["made-up"]}`: http.StatusBadRequest, `{"name":"KEY","value":made-up}`: http.StatusBadRequest,
	} {
		all := f.want(status, "POST /api/secrets", body, token).body + f.do("GET /api/secrets", "", token).body + f.do("GET /api/receipts", "", token).body
		if strings.Contains(all, "made-up") {
			t.Errorf("after %s: %s", body, all)
		}
	}
}

var remotes = map[string]string{
	" github.com/Me/App ": "App github.com:443 github.com/me/app", "https://me@forge.test:8443/a/b.git/": "b forge.test:8443 forge.test:8443/a/b",
	"http://forge.test/app.git": "app forge.test:80 ", "git@forge.test:app.git": "no SSH key", "https://me:made-up@forge.test/app": "a password",
	"file:///etc": "give the address", "ext::sh -c id": "give the address", "--upload-pack=id": "give the address", "https://10.0.0.1/app": "an address",
}

func TestParseRemote(t *testing.T) {
	for text, want := range remotes {
		r, err := parseRemote(text)
		if err == nil && r.name+" "+r.host+" "+r.repository != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %+v, %v", text, r, err)
		}
	}
	parts := rapid.SliceOf(rapid.SampledFrom([]string{"https://", "http://", "a.test", "/", "/app", "@", ":", "-", "?", "#", "%2f", "\\", " "}))
	rapid.Check(t, func(t *rapid.T) { checkRemote(t, strings.Join(parts.Draw(t, "parts"), "")) })
}

// checkRemote holds git to the host that the new rule names.
func checkRemote(t rapid.TB, text string) {
	if r, err := parseRemote(text); err == nil {
		u, err := url.Parse(r.url)
		if err != nil || u.User != nil || !strings.HasPrefix(r.url, "http") || !strings.HasPrefix(r.host, strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")+":") {
			t.Fatalf("%q read as %+v", text, r)
		}
	}
}

func FuzzParseRemote(f *testing.F) {
	for text := range remotes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) { checkRemote(t, text) })
}
