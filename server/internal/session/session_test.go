package session

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

type fixture struct {
	t *testing.T
	*testenv.Env
	sup *Supervisor
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, Env: testenv.New(t)}
	f.open()
	return f
}

// open starts a supervisor, as a server does after it ended.
func (f *fixture) open(hooks ...Hooks) {
	if f.sup != nil {
		f.sup.Close()
	}
	launcher, workspaces := f.NewLauncher(f.Runtime)
	opts := Options{
		Launcher: launcher, Spares: sandbox.NewSpares(launcher, 0, 0), Store: f.Store, Projects: f.Projects, Workspaces: workspaces,
		Receipts: f.Receipts, Sandbox: f.Config.Sandbox, Limits: f.Config.Sessions, Log: f.Log, Now: f.Now,
	}
	f.sup = testenv.Must(Open(f.t.Context(), opts))(f.t)
	f.t.Cleanup(f.sup.Close)
	for _, h := range hooks {
		f.sup.Subscribe(h)
	}
	f.sup.Start()
}

func (f *fixture) start() *Session {
	s := testenv.Must(f.sup.Create(Request{Project: f.Project("alice")}))(f.t)
	testenv.Check(f.t, s.Start(f.t.Context(), 0))
	return s
}

func (f *fixture) await(s *Session, what string, ready func(protocol.Session) bool) (now protocol.Session) {
	f.t.Helper()
	testenv.Eventually(f.t, what, func() bool {
		now = s.View().Session
		return ready(now)
	})
	return now
}

func (f *fixture) awaitState(s *Session, state protocol.State) protocol.Session {
	f.t.Helper()
	return f.await(s, string(state), func(now protocol.Session) bool { return now.State == state })
}

func wantNotice(t *testing.T, session protocol.Session, kind protocol.NoticeKind, text string) {
	t.Helper()
	if n := session.Notice; n == nil || n.Kind != kind || !strings.Contains(n.Message, text) {
		t.Fatalf("got the notice %+v, want %s with %q", n, kind, text)
	}
}

func TestTheSixthSessionIsRefusedUnderConcurrency(t *testing.T) {
	f := newFixture(t)
	p := f.Project("alice")
	stopped := f.start()
	testenv.Check(t, stopped.Stop(t.Context(), "test"))
	errs := make([]error, 20)
	var racers sync.WaitGroup
	racers.Go(func() { errs[0] = stopped.Start(t.Context(), 0) })
	for i := 1; i < len(errs); i++ {
		racers.Go(func() {
			s, err := f.sup.Create(Request{Project: p})
			if errs[i] = err; err == nil {
				errs[i] = s.Start(t.Context(), 0)
			}
		})
	}
	racers.Wait()
	refusals := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	for _, err := range refusals {
		_ = testenv.Refused(t, err, protocol.CodeSessionLimit)
	}
	if len(refusals) != 15 || len(f.Containers()) != 5 {
		t.Fatalf("%d refusals and %d containers", len(refusals), len(f.Containers()))
	}
	testenv.Must(f.sup.Create(Request{Project: f.Project("bob")}))(t)
	testenv.Check(t, f.sup.running()[0].Restart(t.Context(), 0))
}

func TestOneAliasMakesOneSessionAndStaysRemoved(t *testing.T) {
	f := newFixture(t)
	req := Request{Project: f.Project("alice"), Alias: "mine"}
	var racers sync.WaitGroup
	for range 10 {
		racers.Go(func() {
			s, err := f.sup.Create(req)
			if err == nil {
				err = s.Start(t.Context(), 0)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	if sessions := f.sup.List("alice"); len(sessions) != 1 || len(f.Containers()) != 1 {
		t.Fatalf("%d sessions and %d containers", len(sessions), len(f.Containers()))
	}
	s := f.sup.Find("mine")
	testenv.Check(t, s.Remove(t.Context()))
	_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeNotFound)
	f.open()
	for _, req.Alias = range []string{"mine", s.ID} {
		_, err := f.sup.Create(req)
		_ = testenv.Refused(t, err, protocol.CodeNotFound)
	}
}

func TestOpenAdoptsReplacesAndSweeps(t *testing.T) {
	f := newFixture(t)
	alive, dead, stopped := f.start(), f.start(), f.start()
	testenv.Check(t, stopped.Stop(t.Context(), "test"))
	aliveID, deadID := alive.View().Session.Container, dead.View().Session.Container
	f.sup.Close()
	testenv.Check(t, f.Runtime.Kill(deadID, sandbox.State{ExitCode: 255}))
	testenv.Must(f.Runtime.Create(t.Context(), sandbox.Spec{ID: "orphan", Workspace: store.WorkspaceRef(t.TempDir())}))(t)

	f.open()
	if now := f.awaitState(f.sup.Find(alive.ID), protocol.StateRunning); now.Container != aliveID || now.Notice != nil {
		t.Errorf("the live sandbox was not adopted: %+v", now)
	}
	replaced := f.awaitState(f.sup.Find(dead.ID), protocol.StateRunning)
	wantNotice(t, replaced, protocol.NoticeRestarted, "engine or host restarted")
	f.awaitState(f.sup.Find(stopped.ID), protocol.StateStopped)
	if got, want := f.Containers(), slices.Sorted(slices.Values([]string{aliveID, replaced.Container})); !slices.Equal(got, want) {
		t.Errorf("containers: got %v, want %v", got, want)
	}
}

func TestAnOutageEndsNothing(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	before := s.View().Session.Container
	f.Runtime.SetDown(true)
	f.awaitState(s, protocol.StateReconnecting)
	f.open()
	f.Runtime.SetDown(false)
	if now := f.awaitState(f.sup.Find(s.ID), protocol.StateRunning); now.Container != before {
		t.Errorf("the sandbox was replaced: %+v", now)
	}
}

func TestAStopDuringAnOutageIsFinishedLater(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	f.Runtime.SetDown(true)
	_ = testenv.Refused(t, s.Stop(t.Context(), "test"), protocol.CodeUnavailable)
	_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeUnavailable)
	wantNotice(t, f.awaitState(s, protocol.StateStopped), protocol.NoticeStopped, "the engine is down")
	f.Runtime.SetDown(false)
	f.sup.Launcher.RemoveOrphans(t.Context())
	if len(f.Containers()) != 0 || len(f.sup.running()) != 0 {
		t.Errorf("left behind: %v, %v", f.Containers(), f.sup.running())
	}
}

func TestADeadGuestRestartsAndACrashLoopStops(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	kill := func() protocol.Session {
		old := s.View().Session.Container
		testenv.Check(t, f.Runtime.Kill(old, sandbox.State{ExitCode: 137, OOMKilled: true}))
		return f.await(s, "a new state", func(now protocol.Session) bool {
			return now.Container != old && (now.State == protocol.StateRunning || now.State == protocol.StateStopped)
		})
	}
	for range maxCrashes {
		wantNotice(t, kill(), protocol.NoticeRestarted, "ran out of its 1024 MiB")
	}
	f.Advance(crashWindow + time.Second)
	for range maxCrashes {
		wantNotice(t, kill(), protocol.NoticeRestarted, "ran out")
	}
	wantNotice(t, kill(), protocol.NoticeStopped, "ended 4 times within 5 minutes")
	if n := f.Count("container.die", audit.Event); n != 7 || len(f.Containers()) != 0 {
		t.Errorf("%d receipts, and the containers %v", n, f.Containers())
	}
}

func TestMemoryIsKeptAndBoundedByTheCeiling(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	before := s.View().Session.Container
	_ = testenv.Refused(t, s.Restart(t.Context(), 4097<<20), protocol.CodeInvalid)
	_ = testenv.Refused(t, s.Start(t.Context(), 2<<30), protocol.CodeConflict)
	if s.View().Session.Container != before {
		t.Fatal("a refused restart ended the sandbox")
	}
	testenv.Check(t, s.Restart(t.Context(), 4<<30))
	testenv.Check(t, s.Stop(t.Context(), "test"))
	f.Config.Sandbox.MaxMemory = 3 << 30
	f.open()
	if got := f.sup.Find(s.ID).View().Session.MemoryMiB; got != 3072 {
		t.Errorf("got %d MiB", got)
	}
}

func TestContainerCreationIsRateLimited(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	for range sandbox.LaunchBurst - 1 {
		testenv.Check(t, f.sup.Launcher.Throttle("alice"))
	}
	_ = testenv.Refused(t, s.Restart(t.Context(), 0), protocol.CodeRateLimited)
	f.Advance(time.Second)
	testenv.Check(t, s.Restart(t.Context(), 0))
}

func TestNothingStartsAfterStopAll(t *testing.T) {
	f := newFixture(t)
	adopted := f.start().ID
	f.open()
	s := f.start()
	if spared := testenv.Must(f.sup.StopAll("test", true))(t); spared != 1 || len(f.Containers()) != 1 {
		t.Fatalf("%d spared, of %v", spared, f.Containers())
	}
	f.awaitState(f.sup.Find(adopted), protocol.StateRunning)
	testenv.Must(f.sup.StopAll("test", false))(t)
	_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeUnavailable)
	if len(f.Containers()) != 0 {
		t.Errorf("left behind: %v", f.Containers())
	}
}

func TestAMissingFolderIsNamed(t *testing.T) {
	f := newFixture(t)
	s := testenv.Must(f.sup.Create(Request{Project: f.Project("alice")}))(t)
	testenv.Check(t, os.Remove(s.Project.Workspace.Location()))
	_ = testenv.Refused(t, s.Start(t.Context(), 0), protocol.CodeInvalid)
	wantNotice(t, s.View().Session, protocol.NoticeStopped, fmt.Sprintf("%q does not exist", s.Project.Workspace.Location()))
}

// reporting is a guest with terminals alone, whose reports come from a function.
func reporting(report func(*link.Stream) error) func(net.Conn) {
	identity := link.NewIdentity()
	return func(conn net.Conn) {
		l, err := identity.Connect(conn, link.Hello{Capabilities: []string{link.CapTerminal}, Writable: true})
		for err == nil {
			var stream *link.Stream
			if stream, err = l.Accept(); err == nil {
				err = report(stream)
			}
		}
	}
}

func TestEachKillIsToldOnceAndOnlyWhenItHappens(t *testing.T) {
	f := newFixture(t)
	var kills atomic.Int64
	var watch atomic.Pointer[link.Stream]
	report := func(stream *link.Stream) error {
		watch.Store(stream)
		return stream.Send(link.Status{OOMKills: kills.Load()})
	}
	f.Runtime.Serve = reporting(report)
	s := f.start()
	for range 2 {
		f.Advance(time.Second)
		kills.Add(1)
		testenv.Check(t, report(watch.Load()))
		f.await(s, "a new notice", func(now protocol.Session) bool { return now.Notice != nil && now.Notice.At.Equal(f.Now()) })
	}
	last := f.Now()
	f.Advance(time.Minute)
	f.open()
	if now := f.awaitState(f.sup.Find(s.ID), protocol.StateRunning); !now.Notice.At.Equal(last) {
		t.Errorf("after a restart the notice is %+v", now.Notice)
	}
}

func TestBriefViewersCountAfterACrash(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	f.pass(25*time.Hour, func() {
		testenv.Must(s.Join())(t)()
		s.Touch()
	})
	if stored := testenv.Must(f.Store.Sessions(t.Context()))(t)[0]; f.Now().Sub(stored.ViewedAt) > 5*time.Minute {
		t.Errorf("at %v the store has %v", f.Now(), stored.ViewedAt)
	}
}

func TestAnOldGuestKeepsItsTerminalsAndAsksForARestart(t *testing.T) {
	f := newFixture(t)
	f.Runtime.Serve = reporting(func(stream *link.Stream) error { return stream.Send(link.Status{}) })
	s := f.start()
	testenv.Must(s.Guest().Link(t.Context(), link.CapTerminal))(t)
	_, err := s.Guest().Link(t.Context(), link.CapExec)
	_ = testenv.Refused(t, err, protocol.CodeRestartNeeded)
}
