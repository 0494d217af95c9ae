package session

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func withSpares(t *testing.T, spares, maxContainers int) *fixture {
	f := newFixture(t)
	f.sup.Limits.Spares, f.sup.MaxContainers = spares, maxContainers
	return f
}

func (f *fixture) startOn(p store.Project, memory int64) (s *Session, container string) {
	s = testenv.Must(f.sup.Create(Request{Project: p, Memory: memory}))(f.t)
	testenv.Check(f.t, s.Start(f.t.Context(), 0))
	return s, s.View().Session.Container
}

// spareOf waits until there is one spare, and it is the project's and runs.
func (f *fixture) spareOf(p store.Project) string {
	var left []string
	testenv.Eventually(f.t, "a spare", func() bool {
		if spares := f.sup.sparesOf(""); len(spares) != 1 || spares[0].project != p || !ended(spares[0].begun) {
			return false
		}
		left = slices.DeleteFunc(f.containers(), func(id string) bool {
			state, _ := f.Runtime.Inspect(f.t.Context(), id)
			return !state.Running || slices.ContainsFunc(f.sup.All(), func(s *Session) bool { return s.View().Session.Container == id })
		})
		return len(left) == 1
	})
	return left[0]
}

func TestASpareServesOneSessionOfItsProjectAndOutlastsTheServerThere(t *testing.T) {
	f := withSpares(t, 8, 100)
	p := f.Project("alice")
	f.startOn(p, 0)
	spare := f.spareOf(p)
	if _, other := f.startOn(f.Project("alice"), 0); other == spare {
		t.Fatal("another project took it")
	}
	s, second := f.startOn(p, 0)
	if _, third := f.startOn(p, 0); second != spare || third == spare || f.Count("container.start", audit.Allow) != 4 {
		t.Fatalf("the spare was %s, and the sessions got %s and %s", spare, second, third)
	}
	f.open()
	if now := f.await(f.sup.Find(s.ID), "the session", func(s protocol.Session) bool { return s.State == protocol.StateRunning }); now.Container != spare || len(f.containers()) != 4 {
		t.Errorf("got %+v, and the containers %v", now, f.containers())
	}
}

func TestASpareThatDiffersFromANewSandboxIsNotUsed(t *testing.T) {
	f := withSpares(t, 8, 100)
	p := f.Project("alice")
	s, _ := f.startOn(p, 0)
	for _, spoil := range []func(string) (memory int64, err error){
		func(spare string) (int64, error) { return 0, f.Runtime.Outdate(spare) },
		func(string) (int64, error) { return 256 << 20, nil },
	} {
		spare := f.spareOf(p)
		testenv.Check(t, s.Restart(t.Context(), testenv.Must(spoil(spare))(t)))
		testenv.Eventually(t, "the spare to go", func() bool { return !slices.Contains(f.containers(), spare) })
	}
	testenv.Check(t, f.Runtime.Kill(f.spareOf(p), sandbox.State{}))
	testenv.Eventually(t, "a dead spare to go", func() bool { return len(f.containers()) == 1 })
}

func TestSparesAreBoundedAndGiveWay(t *testing.T) {
	f := withSpares(t, 1, 4)
	first, second := f.Project("alice"), f.Project("alice")
	f.startOn(first, 0)
	f.spareOf(first)
	s, _ := f.startOn(second, 0)
	if f.spareOf(second); len(f.containers()) != 3 {
		t.Fatalf("with room for one spare, got %v", f.containers())
	}
	testenv.Check(t, s.Stop(t.Context(), "test"))
	testenv.Must(f.Projects.Remove(t.Context(), "alice", second.ID))(t)
	if len(f.containers()) != 1 {
		t.Fatalf("after a project was removed, got %v", f.containers())
	}
	f.startOn(first, 0)
	f.spareOf(first)
	f.start()
	if f.start(); len(f.containers()) != 4 || len(f.sup.sparesOf("")) > 0 {
		t.Errorf("at the cap, got %v", f.containers())
	}
}

// stalled is an engine whose next link, once it is armed, is not made until the stall is over.
type stalled struct {
	sandbox.Runtime
	armed   atomic.Bool
	reached chan string
	over    func(context.Context) error
}

func (r *stalled) Relay(ctx context.Context, id string) (net.Conn, error) {
	if r.armed.Swap(false) {
		r.reached <- id
		if err := r.over(ctx); err != nil {
			return nil, err
		}
	}
	return r.Runtime.Relay(ctx, id)
}

// stallingSpare has a spare made for a project, and returns its container once that has stalled.
func (f *fixture) stallingSpare(p store.Project, over func(context.Context) error) string {
	engine := &stalled{Runtime: f.Runtime, reached: make(chan string, 1), over: over}
	engine.armed.Store(true)
	f.sup.Runtime = engine
	f.sup.wantSpare(p, int64(f.Config.Sandbox.Memory))
	return <-engine.reached
}

func TestASessionDoesNotWaitLongForASpareThatIsStuck(t *testing.T) {
	f := withSpares(t, 8, 100)
	p := f.Project("alice")
	stuck := f.stallingSpare(p, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	began := time.Now()
	if f.startOn(p, 0); time.Since(began) > launchTimeout/2 {
		t.Errorf("the start took %v", time.Since(began))
	}
	testenv.Eventually(t, "the spare to go", func() bool { return !slices.Contains(f.containers(), stuck) })
}

func TestASpareThatHasGivenWayIsNotTaken(t *testing.T) {
	f := withSpares(t, 8, 2)
	p := f.Project("alice")
	release := make(chan struct{})
	doomed := f.stallingSpare(p, func(context.Context) error {
		<-release
		return nil
	})
	f.sup.wantSpare(f.Project("alice"), int64(f.Config.Sandbox.Memory))
	testenv.Eventually(t, "two spares", func() bool { return len(f.containers()) == 2 })
	oldest := f.sup.sparesOf(p.ID)[0]

	var starts sync.WaitGroup
	start := func(p store.Project) {
		s := testenv.Must(f.sup.Create(Request{Project: p}))(t)
		starts.Go(func() {
			if err := s.Start(t.Context(), 0); err != nil {
				t.Error(err)
			}
		})
	}
	start(f.Project("alice"))
	<-oldest.ctx.Done()
	start(p)
	time.AfterFunc(time.Second, func() { close(release) })
	starts.Wait()
	if left := f.containers(); len(left) != 2 || slices.Contains(left, doomed) {
		t.Errorf("under a cap of 2, got %v after %s gave way", left, doomed)
	}
}

func TestASpareThatGoesUnusedLeavesAReceipt(t *testing.T) {
	f := withSpares(t, 8, 100)
	p := f.Project("alice")
	f.startOn(p, 0)
	testenv.Check(t, f.Runtime.Outdate(f.spareOf(p)))
	f.startOn(p, 0)
	f.spareOf(p)
	f.sup.Close()
	if made, removed := f.Count("container.spare", audit.Allow), f.Count("container.remove", audit.Event); made != 2 || removed != 2 {
		t.Errorf("got receipts for %d spares and %d removals", made, removed)
	}
}

// doomed kills a spare just after it has vouched for it.
type doomed struct {
	sandbox.Runtime
	kill func(id string) error
}

func (r doomed) Current(ctx context.Context, id string) (bool, error) {
	current, err := r.Runtime.Current(ctx, id)
	return current, errors.Join(err, r.kill(id))
}

func TestASpareThatDiesAsItIsTakenIsReplaced(t *testing.T) {
	f := withSpares(t, 8, 100)
	f.sup.Runtime = doomed{f.Runtime, func(id string) error { return f.Runtime.Kill(id, sandbox.State{}) }}
	p := f.Project("alice")
	f.startOn(p, 0)
	spare := f.spareOf(p)
	s, container := f.startOn(p, 0)
	if now := s.View().Session; container == spare || now.State != protocol.StateRunning || now.Notice != nil || slices.Contains(f.containers(), spare) {
		t.Errorf("the spare was %s; got %+v, and the containers %v", spare, now, f.containers())
	}
}
