package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The limits of one sandbox. What is beyond them waits.
const (
	maxCallers = 32
	// A message counts as its size, or as messageCost if that is more. So does a new caller.
	messageCost = 8 << 10
	// braceCost keeps what one read can cost within bytesBurst.
	braceCost      = 256
	bytesBurst     = 2 * link.MaxCallLine
	bytesPerSecond = 32 * messageCost
	// callerTimeout is how long a caller has for its first line, and to take a reply.
	callerTimeout = 20 * time.Second
)

// Hooks subscribes the Service to sessions, so that it answers the programs in their sandboxes.
func (s *Service) Hooks() session.Hooks { return session.Hooks{Serve: s.serveLink} }

// serveLink answers the programs in a session's sandbox, until ctx ends. The link says who they are, so they show no token.
func (s *Service) serveLink(ctx context.Context, in session.Active, l *link.Link) {
	var callers sync.WaitGroup
	defer callers.Wait()
	pace, slots := rate.NewLimiter(bytesPerSecond, bytesBurst), make(chan struct{}, maxCallers)
	for pace.WaitN(ctx, messageCost) == nil {
		slots <- struct{}{}
		x, err := guestclient.On(l).Open(ctx, link.AcceptCaller{}, 0)
		if err != nil {
			return
		}
		_, err = guestclient.Await[*link.Done](x)
		callers.Go(func() {
			defer func() { <-slots }()
			defer x.Close()
			if err == nil {
				call{s, in.Caller(identity.FromSandbox), in.Session, x.Context()}.answer(x.Pipe(), pace)
			}
		})
	}
}

func (c call) answer(pipe *link.Pipe, pace *rate.Limiter) {
	lines := &paced{ctx: c.ctx, pipe: pipe, from: bufio.NewReader(pipe), pace: pace}
	_ = pipe.SetReadDeadline(time.Now().Add(callerTimeout))
	first, err := bufio.NewReader(io.LimitReader(lines, messageCost*4)).ReadBytes('\n')
	if err != nil {
		return
	}
	_ = pipe.SetReadDeadline(time.Time{})
	message, err := schema.Guest(link.FromCaller, first)
	var answer link.Answer
	if turn, ok := message.(*link.CallTurn); ok && err == nil {
		answer.Warning, err = c.turn(turn)
	}
	if refusal, refused := errors.AsType[*protocol.Error](c.explain(c.ctx, err)); refused {
		_ = link.WriteLine(lines, refusal.Fit())
		return
	}
	if _, wanted := message.(*link.CallMCP); link.WriteLine(lines, answer) == nil && wanted {
		_ = c.server().Run(c.ctx, &sdk.IOTransport{Reader: lines, Writer: lines, MaxLineLength: link.MaxCallLine})
	}
}

// turn takes the checkpoint that a hook asks for.
func (c call) turn(turn *link.CallTurn) (warning string, err error) {
	leave, err := c.enter()
	if err != nil {
		return "", err
	}
	defer leave()
	if c.session.Touch(); turn.Ended {
		return "", c.Checkpoints.EndTurn(c.ctx, c.by, turn.Conversation, turn.Continued)
	}
	warning, err = c.Checkpoints.BeginTurn(c.ctx, c.by, turn.Conversation, turn.Prompt)
	if err != nil {
		c.session.WarnUncovered("This turn cannot be undone, because it has no checkpoint: " + c.explain(c.ctx, err).Error())
		return "", err
	}
	c.session.WarnUncovered(warning)
	c.Receipts.Coalesce(c.receipt("checkpoint.take", audit.Allow, "an agent began a turn"))
	return warning, nil
}

// paced is a caller's pipe. A read never goes past the end of a line.
type paced struct {
	ctx    context.Context
	pipe   *link.Pipe
	from   *bufio.Reader
	pace   *rate.Limiter
	unread []byte
}

func (p *paced) Read(b []byte) (int, error) {
	if len(p.unread) == 0 {
		var err error
		if p.unread, err = p.from.ReadSlice('\n'); len(p.unread) == 0 {
			return 0, err
		}
		// The SDK also takes a batch, or messages with no line between them, and each has a brace.
		cost := len(p.unread)
		if p.unread[len(p.unread)-1] == '\n' {
			cost = messageCost
		}
		if err := p.pace.WaitN(p.ctx, cost+braceCost*bytes.Count(p.unread, []byte("{"))); err != nil {
			return 0, err
		}
	}
	n := copy(b, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// Write ends the pipe of a caller that has stopped reading, for whom replies would pile up.
func (p *paced) Write(b []byte) (int, error) {
	_ = p.pipe.SetWriteDeadline(time.Now().Add(callerTimeout))
	n, err := p.pipe.Write(b)
	if err != nil {
		_ = p.pipe.Close()
	}
	return n, err
}

func (p *paced) Close() error { return p.pipe.Close() }
