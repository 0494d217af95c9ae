// Package console captures what previewed pages log. It adds a script to their
// HTML, takes that script's reports, and keeps them for each session.
package console

import (
	"maps"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/session"
)

// Store holds each session's log, in memory.
type Store struct {
	exists func(session string) bool
	now    func() time.Time

	mu   sync.Mutex
	logs map[string]*Log
}

// NewStore returns a Store that keeps logs only for sessions that exist.
func NewStore(exists func(session string) bool, now func() time.Time) *Store {
	return &Store{exists: exists, now: now, logs: map[string]*Log{}}
}

// Log returns a session's log. For a removed session it returns an empty log that is not stored.
func (s *Store) Log(session string) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	log := s.logs[session]
	if log == nil {
		log = newLog(s.now)
		if s.exists(session) {
			s.logs[session] = log
		}
	}
	return log
}

// Sweep frees the logs of the sessions that no longer exist.
func (s *Store) Sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.logs, func(session string, _ *Log) bool { return !s.exists(session) })
}

// Hooks returns the session hooks that free the log of a removed session.
func (s *Store) Hooks() session.Hooks {
	return session.Hooks{Removed: func(*session.Session) { s.Sweep() }}
}
