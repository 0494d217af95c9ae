//go:build linux

package approval_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

const allow, deny, ask = protocol.VerdictAllow, protocol.VerdictDeny, protocol.VerdictAsk

type fixture struct {
	t *testing.T
	*testenv.Env
	gate *approval.Gate
	who  identity.Caller
}

// newFixture returns a gate whose requests do not wait for an answer.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, Env: testenv.New(t)}
	f.gate, f.who = f.Gate, f.NewCaller(f.Project("alice"))
	f.gate.Wait = 0
	return f
}

func request(who identity.Caller, host string) approval.Request {
	return approval.Request{Caller: who, Kind: protocol.AskHost, Subject: host + ":443"}
}

func (f *fixture) verdict(who identity.Caller, host string) protocol.Verdict {
	_, err := f.gate.Ask(f.t.Context(), f.t.Context(), request(who, host))
	if refusal, refused := errors.AsType[*approval.Refusal](err); refused {
		return refusal.Verdict
	}
	return allow
}

func (f *fixture) want(want protocol.Verdict, who identity.Caller, host string) {
	f.t.Helper()
	if got := f.verdict(who, host); got != want {
		f.t.Errorf("%s: got %s, want %s", host, got, want)
	}
}

func (f *fixture) answer(verdict protocol.Verdict, scope protocol.Scope) {
	f.t.Helper()
	testenv.Check(f.t, f.gate.Answer("alice", f.gate.Approvals("alice")[0].ID, protocol.Answer{Verdict: verdict, Scope: scope}, "test"))
}

func (f *fixture) rule(rule store.Rule) string {
	rule.Kind = protocol.AskHost
	return testenv.Must(f.gate.AddRule(rule, protocol.Receipt{Action: "rule.add"}))(f.t).ID
}

func (f *fixture) restart() { f.gate = testenv.Must(approval.New(f.t.Context(), f.gate.Options))(f.t) }

func TestAnAnswerReachesAsFarAsItsScope(t *testing.T) {
	// Each row is for the next request, the one after, another session, another project, and the next day.
	for answer, want := range map[protocol.Answer]string{
		{Verdict: allow}: "allow ask ask ask ask", {Verdict: allow, Scope: "session"}: "allow allow ask ask ask",
		{Verdict: allow, Scope: "project"}: "allow allow allow ask allow", {Verdict: deny, Scope: "once"}: "ask ask ask ask ask",
		{Verdict: deny}: "deny deny ask ask ask", {Verdict: deny, Scope: "project"}: "deny deny deny ask deny",
	} {
		t.Run(fmt.Sprint(answer), func(t *testing.T) {
			f := newFixture(t)
			f.want(ask, f.who, "a.test")
			f.restart()
			f.answer(answer.Verdict, answer.Scope)
			var got []string
			for i, who := range []identity.Caller{f.who, f.who, f.NewCaller(f.who.Project), f.NewCaller(f.Project("alice")), f.who} {
				if f.restart(); i == 4 {
					f.Advance(24 * time.Hour)
				}
				got = append(got, string(f.verdict(who, "a.test")))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestWaitingRequestsShareOnePromptAndOneAnswer(t *testing.T) {
	f := newFixture(t)
	f.gate.Wait = time.Minute
	verdicts := make(chan protocol.Verdict)
	for range 5 {
		go func() { verdicts <- f.verdict(f.who, "a.test") }()
	}
	testenv.Eventually(t, "five to wait", func() bool { list := f.gate.Approvals("alice"); return len(list) == 1 && list[0].Count == 5 })
	err := f.gate.Answer("bob", f.gate.Approvals("alice")[0].ID, protocol.Answer{Verdict: allow}, "test")
	_ = testenv.Refused(t, err, protocol.CodeNotFound)
	f.answer(allow, protocol.ScopeOnce)
	for range 5 {
		if got := <-verdicts; got != allow {
			t.Errorf("got %s", got)
		}
	}
	got := f.gate.Judge(request(f.who, "a.test"))
	if got.Verdict != ask || f.Count("egress", audit.Allow) != 5 || f.Count("approval", audit.Allow) != 1 {
		t.Errorf("afterwards the verdict is %s, with %d receipts", got.Verdict, f.Count("egress", audit.Allow))
	}
}

func TestAFloodRaisesFewPromptsAndIsStillCounted(t *testing.T) {
	f := newFixture(t)
	for i := range 500 {
		f.verdict(f.who, fmt.Sprint("n", i, ".test"))
	}
	for _, host := range []string{"a.test", "b.test", "c.test"} {
		f.rule(store.Rule{Subject: host, Allow: true})
		f.want(allow, f.who, host)
		last := testenv.Must(f.Receipts.List(t.Context(), "", 1<<62, 1))(t)[0]
		if last.Detail["host"] != host+":443" || last.Action != "egress" {
			t.Errorf("the receipt for %s is %+v", host, last)
		}
	}
	if open, refused := len(f.gate.Approvals("alice")), f.Count("egress", audit.Deny); open != 20 || refused != 500 {
		t.Errorf("%d prompts are open, and %d refusals counted", open, refused)
	}
	f.answer(deny, "")
	f.want(deny, f.who, "soon.test")
	f.want(ask, f.NewCaller(f.who.Project), "sibling.test")
	f.Advance(10 * time.Second)
	f.want(ask, f.who, "later.test")
}

func TestApprovalsAndUnusedAnswersExpire(t *testing.T) {
	f := newFixture(t)
	f.want(ask, f.who, "a.test")
	f.want(ask, f.who, "b.test")
	f.answer(allow, protocol.ScopeOnce)
	id := f.gate.Approvals("alice")[0].ID
	f.Advance(time.Hour)
	_ = testenv.Refused(t, f.gate.Answer("alice", id, protocol.Answer{Verdict: allow}, "test"), protocol.CodeNotFound)
	if got := f.gate.Judge(request(f.who, "a.test")); got.Verdict != ask {
		t.Errorf("got %+v", got)
	}
	f.gate.Sweep()
	left := len(testenv.Must(f.Store.Rules(t.Context()))(t)) + len(testenv.Must(f.Store.Approvals(t.Context()))(t))
	if left > 0 || f.Count("approval", audit.Deny) != 1 {
		t.Errorf("%d are left in the store", left)
	}
}

func TestADenialOutweighsEveryAllowance(t *testing.T) {
	f := newFixture(t)
	bob := f.NewCaller(f.Project("bob"))
	f.gate.SetRules("config", []store.Rule{
		{Kind: protocol.AskHost, Subject: "*.bad.test"}, {Kind: protocol.AskHost, Subject: "good.test", Allow: true},
	})
	denial := f.rule(store.Rule{Subject: "banned.test"})
	for _, host := range []string{"a.bad.test", "banned.test"} {
		f.rule(store.Rule{Subject: host, User: "alice", Allow: true})
		f.want(deny, f.who, host)
	}
	_ = testenv.Refused(t, f.gate.RemoveRule(denial, []string{"alice"}, protocol.Receipt{}), protocol.CodeNotFound)
	f.rule(store.Rule{Subject: "good.test", User: "alice"})
	f.rule(store.Rule{Subject: "hers.test", User: "alice", Allow: true})
	f.want(deny, f.who, "good.test")
	f.want(allow, bob, "good.test")
	f.rule(store.Rule{Subject: "good.test:22", Allow: true})
	if got := f.gate.Judge(approval.Request{Caller: f.who, Kind: protocol.AskHost, Subject: "good.test:22"}); got.Verdict != deny {
		t.Errorf("another port of a host that is denied got %+v", got)
	}
	f.want(ask, bob, "hers.test")
	if got := f.gate.Judge(approval.Request{Caller: bob, Kind: "novel", Subject: "good.test:443"}); got.Verdict != deny {
		t.Errorf("an unknown kind got %+v", got)
	}
}

func TestAGrantEndsWithTheLastRuleBehindIt(t *testing.T) {
	f := newFixture(t)
	exact, wide := f.rule(store.Rule{Subject: "a.corp.test", Allow: true}), f.rule(store.Rule{Subject: "*.corp.test", Allow: true})
	grant := testenv.Must(f.gate.Ask(t.Context(), t.Context(), request(f.who, "a.corp.test")))(t)
	for i, id := range []string{exact, wide} {
		testenv.Check(t, f.gate.RemoveRule(id, []string{""}, protocol.Receipt{}))
		if ended := errors.Is(context.Cause(grant.Context), approval.ErrRevoked); ended != (i == 1) {
			t.Errorf("after removal %d, ended is %v", i+1, ended)
		}
	}
}

func TestNothingIsGrantedWithoutItsReceipt(t *testing.T) {
	f := newFixture(t)
	f.rule(store.Rule{Subject: "a.test", Allow: true})
	testenv.Check(t, f.Store.Close())
	f.want(protocol.VerdictFailed, f.who, "a.test")
	f.want(protocol.VerdictFailed, f.who, "a.test")
}

func TestRulesHaveALimit(t *testing.T) {
	f := newFixture(t)
	var rules []store.Rule
	for i := range 2000 {
		rules = append(rules, store.Rule{ID: ids.New(), Kind: protocol.AskHost, Subject: fmt.Sprint("n", i, ".test"), User: "alice"})
	}
	testenv.Check(t, f.Store.ChangeRules(t.Context(), nil, rules...))
	f.restart()
	_, err := f.gate.AddRule(store.Rule{Kind: protocol.AskHost, Subject: "more.test", User: "alice"}, protocol.Receipt{})
	_ = testenv.Refused(t, err, protocol.CodeLimit)
	f.rule(store.Rule{Subject: "more.test", User: "bob"})
}
