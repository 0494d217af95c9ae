// Package health says whether the server can do its work.
package health

import (
	"context"
	"sync"
	"time"
)

const (
	// cacheFor is how long results are reused, so that unauthenticated callers cannot cause load.
	cacheFor = time.Second
	timeout  = 3 * time.Second
)

// Check is one thing that the server needs.
type Check struct {
	Name string
	Run  func(context.Context) error
}

// Result is the outcome of a Check. Its error is for the operator alone.
type Result struct {
	Name string
	Err  error
}

// Monitor runs its checks on demand, never in the background.
type Monitor struct {
	Checks []Check

	mu      sync.Mutex
	results []Result
	at      time.Time
}

// Results returns the result of each check, in order.
func (m *Monitor) Results() []Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.at) < cacheFor {
		return m.results
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	results := make([]Result, len(m.Checks))
	var checks sync.WaitGroup
	for i, check := range m.Checks {
		checks.Go(func() { results[i] = Result{check.Name, check.Run(ctx)} })
	}
	checks.Wait()
	m.results, m.at = results, time.Now()
	return results
}
