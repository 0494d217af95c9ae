// Package fair shares a few places among users.
package fair

import (
	"context"
	"sync"
)

// Semaphore gives each user at most one, so that nobody can keep the others waiting.
type Semaphore struct {
	all chan struct{}

	mu     sync.Mutex
	byUser map[string]chan struct{}
}

// New returns so many places.
func New(count int) *Semaphore {
	return &Semaphore{all: make(chan struct{}, count), byUser: map[string]chan struct{}{}}
}

// Acquire waits for a place. After an error, leave does nothing.
func (p *Semaphore) Acquire(ctx context.Context, user string) (leave func(), err error) {
	p.mu.Lock()
	if p.byUser[user] == nil {
		p.byUser[user] = make(chan struct{}, 1)
	}
	own := p.byUser[user]
	p.mu.Unlock()
	select {
	case own <- struct{}{}:
	case <-ctx.Done():
		return func() {}, ctx.Err()
	}
	select {
	case p.all <- struct{}{}:
		return func() {
			<-p.all
			<-own
		}, nil
	case <-ctx.Done():
		<-own
		return func() {}, ctx.Err()
	}
}
