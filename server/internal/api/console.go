package api

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/network/console"
	"github.com/carrel-dev/carrel/server/protocol"
)

// consoleInterval is the least time between messages to a viewer that has caught up.
const consoleInterval = 50 * time.Millisecond

func (s *Server) consoleRoutes() []route {
	return []route{
		{"GET /api/sessions/{id}/console", sessionHolder, s.readConsole},
		{"DELETE /api/sessions/{id}/console", sessionHolder, s.clearConsole},
	}
}

func consoleOff() protocol.ConsoleEntries {
	return protocol.ConsoleEntries{Entries: []protocol.ConsoleEntry{}}
}

func (s *Server) readConsole(c *call) (any, error) {
	q, err := consoleQuery(c)
	if err != nil {
		return nil, err
	}
	if s.Console == nil {
		return consoleOff(), nil
	}
	page, _ := s.Console.Log(c.session.ID).Read(q)
	return page, nil
}

func consoleQuery(c *call) (q console.Query, err error) {
	given := c.r.URL.Query()
	q.Level = cmp.Or(protocol.ConsoleLevel(given.Get("level")), protocol.LevelDebug)
	if !slices.Contains(console.Levels, q.Level) {
		return q, protocol.Errorf(protocol.CodeInvalid, `"level" must be one of %v`, console.Levels)
	}
	if given.Get("after") != "0" {
		if q.After, err = c.queryNumber("after", 0, math.MaxInt64); err != nil {
			return q, err
		}
	}
	limit, err := c.queryNumber("limit", protocol.MaxConsolePage, protocol.MaxConsolePage)
	q.Limit = int(limit)
	return q, err
}

func (s *Server) clearConsole(c *call) (any, error) {
	if s.Console != nil {
		s.Console.Log(c.session.ID).Clear()
	}
	return nil, nil
}

// watchConsole sends the log as fast as this client reads it. A client that falls behind misses entries, and does
// not delay anyone else.
func (c *connection) watchConsole(m *protocol.WatchConsole) error {
	if c.server.Console == nil {
		c.send(consoleOff())
		return nil
	}
	if c.stopConsole != nil {
		c.stopConsole()
	}
	ctx, cancel := context.WithCancel(c.ctx)
	ended := make(chan struct{})
	c.stopConsole = func() {
		cancel()
		<-ended
	}
	log := c.server.Console.Log(c.session.ID)
	c.tasks.Go(func() {
		defer close(ended)
		for after := m.After; ctx.Err() == nil; {
			page, changed := log.Read(console.Query{After: after, Limit: protocol.MaxConsolePage})
			c.send(page)
			after = page.Next
			if !page.More {
				awaitEvent(ctx, time.After(consoleInterval))
				awaitEvent(ctx, changed)
			}
		}
	})
	return nil
}

func awaitEvent[T any](ctx context.Context, event <-chan T) {
	select {
	case <-event:
	case <-ctx.Done():
	}
}
