package preview

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The limits of one session's previews. A dev server that does not bundle
// takes a request for each of thousands of modules.
const (
	requestsPerSecond = 50_000
	maxInFlight       = 4096
	// maxFramers bounds the ports that are named as allowed to frame a page.
	maxFramers = 16
)

// box is what the proxy keeps for one sandbox. It ends with that sandbox.
type box struct {
	// Immutable.
	session   *session.Session
	container string
	ctx       context.Context
	transport *http.Transport
	requests  *rate.Limiter
	// dials holds a token for each open connection.
	dials chan struct{}

	inFlight atomic.Int32

	mu      sync.Mutex
	tickets map[string]ticket
	// granted holds, by the id of a credential, a context that ends with it.
	granted map[string]context.Context
	// ports are the latest that a browser was let into.
	ports []int
}

// containerOf is empty unless the session has a sandbox that is staying.
func containerOf(view session.View) string {
	if state := view.Session.State; state == protocol.StateStopped || state == protocol.StateStopping {
		return ""
	}
	return view.Session.Container
}

// boxOf returns nil if the session has no sandbox.
func (p *Proxy) boxOf(s *session.Session) *box {
	p.mu.Lock()
	defer p.mu.Unlock()
	container := containerOf(s.View())
	if container == "" || p.ctx.Err() != nil {
		return nil
	}
	if b := p.boxes[container]; b != nil {
		return b
	}
	ctx, end := context.WithCancel(p.ctx)
	b := &box{
		session: s, container: container, ctx: ctx,
		requests: rate.NewLimiter(requestsPerSecond, requestsPerSecond), dials: make(chan struct{}, link.MaxDials),
		tickets: map[string]ticket{}, granted: map[string]context.Context{},
	}
	b.transport = newTransport(func(address string) (net.Conn, error) { return b.dial(b.ctx, address) })
	p.boxes[container] = b
	p.watching.Go(func() {
		b.awaitEnd()
		end()
		b.transport.CloseIdleConnections()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.boxes, container)
	})
	return b
}

func (b *box) awaitEnd() {
	for view := b.session.View(); containerOf(view) == b.container; view = b.session.View() {
		select {
		case <-view.Changed:
		case <-b.ctx.Done():
			return
		}
	}
}

// access returns a context that ends with the sandbox or the credential via.
func (b *box) access(authority *auth.Authority, via string) (context.Context, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx := b.granted[via]; ctx != nil {
		return ctx, ctx.Err()
	}
	ctx, err := authority.WhileValid(b.ctx, b.session.Project.User, via)
	if err != nil {
		return nil, err
	}
	b.granted[via] = ctx
	context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.granted, via)
	})
	return ctx, nil
}

// notePort returns the ports that are in use, which the caller must not change.
func (b *box) notePort(port int) []int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Contains(b.ports, port) {
		b.ports = append([]int{port}, b.ports[:min(len(b.ports), maxFramers-1)]...)
	}
	return b.ports
}
