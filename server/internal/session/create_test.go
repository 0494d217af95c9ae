//go:build linux

package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// slowStore holds up the first save of a session, and then fails it with the error that it is sent.
type slowStore struct {
	Store
	once    sync.Once
	saving  chan struct{}
	proceed chan error
}

func (s *slowStore) SaveSession(ctx context.Context, record store.Session) (err error) {
	s.once.Do(func() {
		close(s.saving)
		err = <-s.proceed
	})
	if err != nil {
		return err
	}
	return s.Store.SaveSession(ctx, record)
}

// createSlowly returns once a Create is waiting for the disk.
func (f *fixture) createSlowly(p store.Project) (finish func(error) error) {
	slow := &slowStore{Store: f.Store, saving: make(chan struct{}), proceed: make(chan error)}
	f.sup.Store = slow
	done := make(chan error)
	go func() {
		_, err := f.sup.Create(Request{Project: p})
		done <- err
	}()
	<-slow.saving
	return func(failure error) error {
		slow.proceed <- failure
		return <-done
	}
}

func TestLookupsDoNotWaitForASessionThatIsBeingStored(t *testing.T) {
	f := newFixture(t)
	other := testenv.Must(f.sup.Create(Request{Project: f.Project("bob")}))(t)
	finish := f.createSlowly(f.Project("alice"))
	var answered atomic.Bool
	go func() { answered.Store(f.sup.Find(other.ID) == other && len(f.sup.All()) == 1) }()
	defer func() { testenv.Check(t, finish(nil)) }()
	testenv.Eventually(t, "the lookups", answered.Load)
}

func TestASessionThatIsNotStoredFreesItsSlot(t *testing.T) {
	f := newFixture(t)
	f.Config.Sessions.MaxRunning = 1
	f.open()
	p := f.Project("alice")
	if f.createSlowly(p)(errors.New("the disk failed")) == nil {
		t.Fatal("the failure was not reported")
	}
	testenv.Must(f.sup.Create(Request{Project: p}))(t)
}

func TestARemovalSeesASessionThatIsBeingStored(t *testing.T) {
	f := newFixture(t)
	p := f.Project("alice")
	finish := f.createSlowly(p)
	removal := make(chan error, 1)
	go func() {
		_, err := f.Projects.Remove(t.Context(), "alice", p.ID)
		removal <- err
	}()
	testenv.Eventually(t, "the removal to begin", func() bool { return f.Projects.CheckCurrent(p) != nil })
	testenv.Check(t, finish(nil))
	_ = testenv.Refused(t, <-removal, protocol.CodeConflict)
}
