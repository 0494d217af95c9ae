// Package fair is a semaphore that no single user can fill.
package fair

import (
	"context"
	"sync"
)

// Semaphore gives each user at most one slot at a time, so that nobody can keep the others waiting.
type Semaphore struct {
	all chan struct{}

	mu     sync.Mutex
	byUser map[string]chan struct{}
}

// New returns a Semaphore with count slots.
func New(count int) *Semaphore {
	return &Semaphore{all: make(chan struct{}, count), byUser: map[string]chan struct{}{}}
}

// Acquire waits for a slot. After an error, release does nothing.
func (s *Semaphore) Acquire(ctx context.Context, user string) (release func(), err error) {
	s.mu.Lock()
	if s.byUser[user] == nil {
		s.byUser[user] = make(chan struct{}, 1)
	}
	own := s.byUser[user]
	s.mu.Unlock()
	select {
	case own <- struct{}{}:
	case <-ctx.Done():
		return func() {}, ctx.Err()
	}
	select {
	case s.all <- struct{}{}:
		return func() {
			<-s.all
			<-own
		}, nil
	case <-ctx.Done():
		<-own
		return func() {}, ctx.Err()
	}
}
