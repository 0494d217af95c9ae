package driver

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// MaxMessage bounds a debugger's message, and maxItems the values in it: a few bytes of JSON
	// can become a large struct.
	MaxMessage = 16 << 20
	// Messages are read at this rate, and each counts as at least minCost.
	bytesPerSecond = 32 << 20
	minCost        = 2 << 10
	maxItems       = 300_000
)

// ErrTooLarge stands for a message that is over a limit.
var ErrTooLarge = protocol.Errorf(protocol.CodeTooLarge, "the debugger's answer is over the limit of %d MiB or %d values: evaluate a part of it", MaxMessage>>20, maxItems)

// Decode reads a debugger's JSON.
func Decode(data []byte, v any) error {
	items, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case !quoted && (c == ',' || c == '{' || c == '['):
			items++
		}
	}
	if items > maxItems {
		return ErrTooLarge
	} else if err := json.Unmarshal(data, v); err != nil {
		return Errorf("the debugger's answer is malformed: %v", err)
	}
	return nil
}

// NewThrottle returns what a reader of a debugger's messages calls after each, with its size.
func NewThrottle() func(size int) {
	limiter := rate.NewLimiter(bytesPerSecond, MaxMessage)
	return func(size int) { time.Sleep(limiter.ReserveN(time.Now(), min(max(size, minCost), MaxMessage)).Delay()) }
}

// Calls pairs a debugger's answers with the requests that wait for them. Its zero value is ready for use.
type Calls struct {
	mu      sync.Mutex
	last    int
	waiting map[int]chan response
	failure error
}

type response struct {
	body []byte
	err  error
}

// Pending is a request that was sent.
type Pending struct {
	ID       int
	calls    *Calls
	response chan response
}

// Begin numbers a request.
func (c *Calls) Begin() Pending {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	p := Pending{c.last, c, make(chan response, 1)}
	if c.failure != nil {
		p.response <- response{err: c.failure}
	} else if c.waiting == nil {
		c.waiting = map[int]chan response{p.ID: p.response}
	} else {
		c.waiting[p.ID] = p.response
	}
	return p
}

// Resolve drops one that nothing waits for.
func (c *Calls) Resolve(id int, body []byte, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if to := c.waiting[id]; to != nil {
		to <- response{body, err}
		delete(c.waiting, id)
	}
}

// FailAll fails every request, now and later.
func (c *Calls) FailAll(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, to := range c.waiting {
		to <- response{err: cause}
	}
	c.waiting, c.failure = nil, cause
}

// Await decodes the answer into result, unless that is nil. With no deadline in ctx it waits for Timeout.
func (p Pending) Await(ctx context.Context, result any) error {
	defer p.Discard()
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, Timeout)
		defer cancel()
	}
	select {
	case a := <-p.response:
		if a.err != nil || result == nil || len(a.body) == 0 {
			return a.err
		}
		return Decode(a.body, result)
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return Errorf("the debugger did not answer in time. If an expression or a condition never returns, only debug_stop or debug_restart ends it")
		}
		return ctx.Err()
	}
}

// Discard drops the answer.
func (p Pending) Discard() { p.calls.Resolve(p.ID, nil, nil) }
