package session

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/project"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxViewers bounds the connections to one session.
	maxViewers = 64
	// linkTimeout is how long a request waits for a sandbox that is on its way.
	linkTimeout = 10 * time.Second
)

// Session is one session, whether or not it has a sandbox.
type Session struct {
	// Immutable.
	ID, Alias string
	Project   store.Project
	name      string
	sup       *Supervisor

	// served is the last link that was given to the supervisor's onLink.
	served atomic.Pointer[link.Link]

	// turn holds a token during each change of sandbox, so that they take
	// turns. It guards crashes.
	turn    chan struct{}
	crashes []time.Time

	saveMu sync.Mutex // Keeps saves of record in order.
	saved  store.Session

	mu        sync.Mutex
	record    store.Session
	state     protocol.State
	removed   bool
	cloning   bool
	box       *box
	link      *link.Link // Set while the state is running.
	terminals []protocol.Terminal
	viewers   int
	idle      idleness
	chores    int           // Those in progress.
	changed   chan struct{} // Closed and replaced at each change that View shows.
}

func newSession(sup *Supervisor, record store.Session, project store.Project) *Session {
	return &Session{
		ID: record.ID, Alias: record.Alias, Project: project, name: record.Name, sup: sup,
		turn: make(chan struct{}, 1), record: record, saved: record, state: protocol.StateStopped,
		idle: idleness{activeAt: sup.Now()}, changed: make(chan struct{}),
	}
}

// View is a session at one moment.
type View struct {
	Session protocol.Session
	Removed bool
	// Link and Terminals are set while the session is running.
	Link      *link.Link
	Terminals []protocol.Terminal
	// Changed is closed once this view is out of date.
	Changed <-chan struct{}
}

// View returns the session as it is now.
func (s *Session) View() View {
	s.mu.Lock()
	defer s.mu.Unlock()
	session := protocol.Session{
		ID: s.ID, Alias: s.Alias, Name: s.name, Project: project.Describe(s.Project), State: s.state,
		MemoryMiB: s.memory() >> 20, MaxMemoryMiB: int64(s.sup.Sandbox.MaxMemory) >> 20,
		Notice: cmp.Or(s.idle.warning, s.record.Notice), Warning: s.warning(), CreatedAt: s.record.CreatedAt,
	}
	if s.box != nil {
		session.Container, session.MemoryMiB, session.Agent = s.box.container, s.box.memory>>20, s.box.agent
	}
	if s.box != nil && s.box.pause != nil && s.record.Running && s.state != protocol.StateStarting {
		session.State, session.Notice = protocol.StatePaused, s.box.pause
		session.Agent = pausedAgent(s.box.agent, s.box.pause)
		return View{Session: session, Changed: s.changed}
	}
	return View{session, s.removed, s.link, s.terminals, s.changed}
}

// memory is the limit for the next sandbox. It needs s.mu.
func (s *Session) memory() int64 {
	return min(cmp.Or(s.record.Memory, int64(s.sup.Sandbox.Memory)), int64(s.sup.Sandbox.MaxMemory))
}

// update runs change under s.mu and wakes those who wait for one.
func (s *Session) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.announce()
}

// announce needs s.mu.
func (s *Session) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Session) save() error {
	s.saveMu.Lock()
	defer s.saveMu.Unlock()
	s.mu.Lock()
	record, removed := s.record, s.removed
	s.mu.Unlock()
	if removed || record == s.saved {
		return nil
	}
	err := s.sup.Store.SaveSession(context.WithoutCancel(s.sup.ctx), record)
	if err == nil {
		s.saved = record
	}
	return err
}

func (s *Session) currentBox() *box {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.box
}

// flush stores what changes too often to be stored each time: when the session
// was viewed, its notice, and its sandbox's counters.
func (s *Session) flush() {
	s.mu.Lock()
	if s.viewers > 0 && s.sup.Now().Sub(s.record.ViewedAt) >= cmp.Or(s.sup.Limits.UnattendedTimeout, 24*time.Hour)/500 {
		s.record.ViewedAt = s.sup.Now()
	}
	s.mu.Unlock()
	s.logError("saving a session", s.save())
	if b := s.currentBox(); b != nil {
		if err := b.saveCounters(); b.ctx.Err() == nil {
			s.logError("saving a sandbox", err)
		}
	}
}

// logError is for failures that no caller is waiting to hear of.
func (s *Session) logError(doing string, err error) {
	if err != nil && s.sup.ctx.Err() == nil {
		s.sup.Log.Error(doing, "session", s.ID, "error", err)
	}
}

func (s *Session) notice(kind protocol.NoticeKind, message string) *protocol.Notice {
	return &protocol.Notice{Kind: kind, Message: message, At: s.sup.Now().UTC().Truncate(time.Millisecond)}
}

func (s *Session) receipt(action, verdict, reason string, detail map[string]string) protocol.Receipt {
	return protocol.Receipt{User: s.Project.User, Session: s.ID, Action: action, Verdict: verdict, Reason: reason, Detail: detail}
}

// Join counts a viewer until leave is called.
func (s *Session) Join() (leave func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.viewers >= maxViewers {
		return nil, protocol.Errorf(protocol.CodeLimit, "the session has %d connections, which is the limit: close some", maxViewers)
	}
	s.viewers++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.viewers--
		s.record.ViewedAt = s.sup.Now()
	}, nil
}

// Viewers counts the connections to the session.
func (s *Session) Viewers() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.viewers
}

// Link returns the link to a guest that has the capability. It waits a short
// while for a sandbox that is starting or out of reach.
func (s *Session) Link(ctx context.Context, capability string) (*link.Link, error) {
	if err := s.sup.checkFolder(s.Project); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	for {
		view := s.View()
		switch {
		case view.Link != nil && !ended(view.Link.Done()):
			if !slices.Contains(view.Link.Hello().Capabilities, capability) {
				return nil, protocol.Errorf(protocol.CodeRestartNeeded, "this sandbox is from an older Carrel and lacks %q: restart the session", capability)
			}
			return view.Link, nil
		case view.Session.State == protocol.StatePaused:
			return nil, protocol.Errorf(protocol.CodeDiskFull, `the session is paused. %s "carrel disk" lists and deletes files`, view.Session.Notice.Message)
		case view.Session.State == protocol.StateStopped:
			return nil, protocol.Errorf(protocol.CodeNotRunning, "the session is stopped: start it first")
		}
		select {
		case <-view.Changed:
		case <-ctx.Done():
			return nil, protocol.Errorf(protocol.CodeUnavailable, `the sandbox is out of reach%s: try again, or run "carrel session restart %s"`, s.currentBox().trouble(), s.ID)
		}
	}
}

func ended(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
