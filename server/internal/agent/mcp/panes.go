package mcp

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// paneTimeout is longer than a pane waits for its page to load.
const paneTimeout = 30 * time.Second

// Pane is the preview pane of one tab.
type Pane struct {
	Session string
	// Send may block while the tab is slow.
	Send func(protocol.Message)
}

// Panes sends requests to the preview pane that a session's user used last. Its zero value is ready for use.
type Panes struct {
	mu      sync.Mutex
	panes   []*Pane // The most recently offered pane is last.
	lastID  int
	waiting map[paneRequest]chan *protocol.PreviewAnswer
}

type paneRequest struct {
	pane *Pane
	id   int
}

// Offer makes a pane receive its session's requests from now on.
func (p *Panes) Offer(pane *Pane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.panes = append(slices.DeleteFunc(p.panes, func(other *Pane) bool { return other == pane }), pane)
}

// Withdraw removes a pane whose tab has closed, and fails the requests that wait for it.
func (p *Panes) Withdraw(pane *Pane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.panes = slices.DeleteFunc(p.panes, func(other *Pane) bool { return other == pane })
	for o, answer := range p.waiting {
		if o.pane == pane {
			close(answer)
			delete(p.waiting, o)
		}
	}
}

// Answer delivers a pane's answer. It drops an answer to a request that this pane was not sent.
func (p *Panes) Answer(pane *Pane, answer *protocol.PreviewAnswer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if o := (paneRequest{pane, answer.ID}); p.waiting[o] != nil {
		p.waiting[o] <- answer
		delete(p.waiting, o)
	}
}

// latest returns the session's most recently offered pane, or nil. The caller must hold p.mu.
func (p *Panes) latest(session string) *Pane {
	for _, pane := range slices.Backward(p.panes) {
		if pane.Session == session {
			return pane
		}
	}
	return nil
}

func (p *Panes) hasPane(session string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest(session) != nil
}

var errNoPane = protocol.Errorf(protocol.CodeUnavailable,
	"the user has no IDE open on this session, so there is no preview: ask them to open it, or fetch the page with curl")

func (p *Panes) request(ctx context.Context, session string, m protocol.PreviewOrder) (*protocol.PreviewAnswer, error) {
	answered := make(chan *protocol.PreviewAnswer, 1)
	p.mu.Lock()
	p.lastID++
	o := paneRequest{p.latest(session), p.lastID}
	if p.waiting == nil {
		p.waiting = map[paneRequest]chan *protocol.PreviewAnswer{}
	}
	p.waiting[o] = answered
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.waiting, o)
	}()
	if o.pane == nil {
		return nil, errNoPane
	}
	m.ID = o.id
	o.pane.Send(m)
	select {
	case answer := <-answered:
		if answer == nil {
			return nil, errNoPane
		}
		return answer, nil
	case <-time.After(paneTimeout):
		return nil, protocol.Errorf(protocol.CodeUnavailable, "the user's browser did not answer: its tab may be asleep")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
