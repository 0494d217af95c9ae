//go:build linux

package session

import (
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// pass lets time go by in steps, calling each before every step and enforcing the timeouts after it.
func (f *fixture) pass(d time.Duration, each func()) {
	const step = 5 * time.Minute
	for range d / step {
		each()
		f.Advance(step)
		f.sup.enforceTimeouts()
	}
}

func TestAnIdleSessionIsWarnedThenStopped(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	defer testenv.Must(s.Join())(t)()
	f.pass(50*time.Minute, func() {})
	if notice := s.View().Session.Notice; notice != nil {
		t.Fatalf("warned early: %+v", notice)
	}
	f.pass(5*time.Minute, func() {})
	wantNotice(t, s.View().Session, protocol.NoticeIdle, "stop soon")
	s.Touch()
	if notice := s.View().Session.Notice; notice != nil {
		t.Fatalf("activity left the warning: %+v", notice)
	}

	// However long the host slept, the whole warning is given.
	f.Advance(10 * time.Hour)
	f.sup.enforceTimeouts()
	if now := s.View().Session; s.stopReason() != "" || !now.Notice.StopsAt.Equal(f.Now().Add(5*time.Minute)) {
		t.Fatalf("got %+v", now.Notice)
	}
	f.pass(5*time.Minute, func() {})
	wantNotice(t, f.awaitState(s, protocol.StateStopped), protocol.NoticeStopped, "idle for 1 hour")
}

func TestABusySessionIsNeverIdleButStopsUnattended(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	work := func() {
		if now := s.View().Session; now.State != protocol.StateRunning || now.Notice != nil || s.stopReason() != "" {
			t.Fatalf("at %v: %+v", f.Now(), now)
		}
		testenv.Check(t, f.Runtime.Burn(s.View().Session.Container, 10*time.Second))
	}
	leave := testenv.Must(s.Join())(t)
	f.pass(2*time.Hour, work)
	leave()
	f.pass(12*time.Hour, work)
	f.open() // A restart of the server does not start the day anew.
	s = f.sup.Find(s.ID)
	f.awaitState(s, protocol.StateRunning)
	f.pass(12*time.Hour, work)
	wantNotice(t, f.awaitState(s, protocol.StateStopped), protocol.NoticeStopped, "no viewer for 24 hours")
}

func TestASessionWhoseCPUIsUnknownIsNotIdle(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	f.Runtime.SetDown(true)
	f.pass(2*time.Hour, func() {})
	if now := s.View().Session; now.Notice != nil {
		t.Errorf("got %+v", now.Notice)
	}
}

func TestBackgroundWorkIsNotActivityAndHidesNone(t *testing.T) {
	f := newFixture(t)
	s := f.start()
	burn := func() { testenv.Check(t, f.Runtime.Burn(s.View().Session.Container, 20*time.Second)) }
	// Every other piece of work is still in progress at the next check.
	var done func(time.Duration)
	poll := func() {
		if done != nil {
			done(20 * time.Second)
			done = nil
			return
		}
		done = s.BeginBackgroundWork()
		burn()
	}
	f.pass(2*time.Hour, func() {
		poll()
		burn()
		if now := s.View().Session; now.Notice != nil {
			t.Fatalf("a busy session has %+v", now.Notice)
		}
	})
	f.pass(55*time.Minute, poll)
	wantNotice(t, s.View().Session, protocol.NoticeIdle, "stop soon")
}
