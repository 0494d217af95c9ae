//go:build linux

package approval_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// blockedStore blocks every write until proceed is closed.
type blockedStore struct {
	approval.PolicyStore
	signalWrite func()
	proceed     chan struct{}
}

func (s blockedStore) AddApproval(ctx context.Context, a store.Approval) error {
	s.signalWrite()
	<-s.proceed
	return s.PolicyStore.AddApproval(ctx, a)
}

func (s blockedStore) ChangeRules(ctx context.Context, remove []string, add ...store.Rule) error {
	s.signalWrite()
	<-s.proceed
	return s.PolicyStore.ChangeRules(ctx, remove, add...)
}

// duringWrite runs change, and runs meanwhile while change is blocked in its write to the store. It waits for both.
func (f *fixture) duringWrite(change, meanwhile func()) {
	f.t.Helper()
	writing, proceed, finished := make(chan struct{}), make(chan struct{}), make(chan struct{})
	f.gate.Store = blockedStore{f.Store, sync.OnceFunc(func() { close(writing) }), proceed}
	var running sync.WaitGroup
	running.Go(change)
	<-writing
	running.Go(func() {
		defer close(finished)
		meanwhile()
	})
	select {
	case <-finished:
	case <-time.After(30 * time.Second):
		f.t.Error("a call waited for another call's write to the store")
	}
	close(proceed)
	running.Wait()
}

func TestStandingRulesDecideWhileTheStoreIsWritten(t *testing.T) {
	f := newFixture(t)
	f.rule(store.Rule{Subject: "good.test", Allow: true})
	f.rule(store.Rule{Subject: "bad.test"})
	for _, change := range []func(){
		func() { f.want(ask, f.who, "a.test") },
		func() { f.answer(allow, protocol.ScopeOnce) },
		func() { f.want(allow, f.who, "a.test") },
		func() { f.rule(store.Rule{Subject: "b.test"}) },
	} {
		f.duringWrite(change, func() {
			f.want(allow, f.who, "good.test")
			f.want(deny, f.who, "bad.test")
			f.gate.Judge(request(f.who, "c.test"))
			f.gate.Approvals("alice")
			f.gate.Rules("alice")
		})
	}
}

func TestASingleUseRuleIsSpentOnce(t *testing.T) {
	f := newFixture(t)
	f.want(ask, f.who, "a.test")
	f.answer(allow, protocol.ScopeOnce)
	var rivals sync.WaitGroup
	f.duringWrite(func() { f.want(allow, f.who, "a.test") }, func() {
		for range 8 {
			started := make(chan struct{})
			rivals.Go(func() {
				close(started)
				f.want(ask, f.who, "a.test")
			})
			<-started
		}
	})
	rivals.Wait()
}

func TestAGrantMadeWhileItsRuleIsBeingRemovedIsRevoked(t *testing.T) {
	f := newFixture(t)
	id := f.rule(store.Rule{Subject: "a.test", Allow: true})
	var grant *approval.Grant
	var removeErr, askErr error
	f.duringWrite(
		func() { removeErr = f.gate.RemoveRule(id, []string{""}, protocol.Receipt{}) },
		func() { grant, askErr = f.gate.Ask(t.Context(), t.Context(), request(f.who, "a.test")) },
	)
	testenv.Check(t, errors.Join(removeErr, askErr))
	if cause := context.Cause(grant.Context); !errors.Is(cause, approval.ErrRevoked) {
		t.Errorf("the grant's context has the cause %v", cause)
	}
}

func TestARequestThatStopsWaitingWhileItsAnswerIsWrittenGetsTheAnswer(t *testing.T) {
	f := newFixture(t)
	f.gate.Wait = time.Minute
	waiting, stopWaiting := context.WithCancel(t.Context())
	defer stopWaiting()
	result := make(chan error)
	go func() {
		_, err := f.gate.Ask(t.Context(), waiting, request(f.who, "a.test"))
		result <- err
	}()
	testenv.Eventually(t, "the approval", func() bool { return len(f.gate.Approvals("alice")) == 1 })
	f.duringWrite(func() { f.answer(allow, protocol.ScopeOnce) }, stopWaiting)
	testenv.Check(t, <-result)
}
