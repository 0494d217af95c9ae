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
	// MaxMessage bounds the bytes of a debugger's message.
	MaxMessage = 16 << 20
	// maxItems bounds the values in a message, because a few bytes of JSON can decode into a large struct.
	maxItems = 300_000
	// Messages are read at this rate, and each counts as at least minCost.
	bytesPerSecond = 32 << 20
	minCost        = 2 << 10
)

// ErrTooLarge is the error for a message that is over MaxMessage or has too many values.
var ErrTooLarge = protocol.Errorf(protocol.CodeTooLarge,
	"the debugger's answer is over the limit of %d MiB or %d values: evaluate a part of it", MaxMessage>>20, maxItems)

// Decode decodes a debugger's JSON, unless it has too many values.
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
	}
	if err := json.Unmarshal(data, v); err != nil {
		return Errorf("the debugger's answer is malformed: %v", err)
	}
	return nil
}

// NewThrottle returns a function to call with the size of each message that was read. It sleeps to enforce the rate limit.
func NewThrottle() func(size int) {
	limiter := rate.NewLimiter(bytesPerSecond, MaxMessage)
	return func(size int) { time.Sleep(limiter.ReserveN(time.Now(), min(max(size, minCost), MaxMessage)).Delay()) }
}

// Calls pairs a debugger's responses with the requests that wait for them. Its zero value is ready for use.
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

// Begin numbers a new request. After FailAll, the request fails at once.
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

// Resolve delivers the response to a request. It drops a response that no request waits for.
func (c *Calls) Resolve(id int, body []byte, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if to := c.waiting[id]; to != nil {
		to <- response{body, err}
		delete(c.waiting, id)
	}
}

// FailAll fails every pending request, and every later request.
func (c *Calls) FailAll(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, to := range c.waiting {
		to <- response{err: cause}
	}
	c.waiting, c.failure = nil, cause
}

// Await decodes the response into result, unless result is nil. If ctx has no deadline, it waits at most Timeout.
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
			return Errorf("the debugger did not answer in time. " +
				"If an expression or a condition never returns, only debug_stop or debug_restart ends it")
		}
		return ctx.Err()
	}
}

// Discard stops waiting for the response.
func (p Pending) Discard() { p.calls.Resolve(p.ID, nil, nil) }
