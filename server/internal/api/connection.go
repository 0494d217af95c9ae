package api

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/internal/agent/mcp"
	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/protocol"
)

// connection is one client's conversation with one session.
type connection struct {
	*wire
	server *Server
	// call and session do not change once the connection is authenticated.
	call    *call
	session *session.Session
	expires atomic.Int64 // In Unix seconds.
	tasks   sync.WaitGroup

	// endLease and endConsole belong to the reading goroutine.
	endLease, endConsole     func()
	approvalsOnce, debugOnce sync.Once
	pane                     *mcp.Pane

	// tellMu keeps news of the session in order.
	tellMu sync.Mutex
	told   session.View

	channelMu sync.Mutex
	channels  map[int]*channel
}

func (c *connection) serve() {
	first := c.awaitAuth()
	if first == nil {
		return
	}
	claims, ok := c.authenticate(first)
	if !ok {
		return
	}
	leave, err := c.session.Join()
	if err != nil {
		c.denySession(err)
		return
	}
	defer leave()
	c.endLease = func() {}
	defer func() { c.endLease() }()
	c.lease(claims)

	c.pane = &mcp.Pane{Session: c.session.ID, Send: c.send}
	defer c.server.Agents.Panes.Withdraw(c.pane)
	c.tasks.Go(c.inform)
	c.listen()
	c.end(websocket.CloseNormalClosure, "")
	c.tasks.Wait()
}

// inform sends heartbeats and every change to the session.
func (c *connection) inform() {
	heartbeat := time.NewTicker(protocol.HeartbeatInterval)
	defer heartbeat.Stop()
	for {
		select {
		case <-c.tell(false):
		case <-heartbeat.C:
			if !c.expired() {
				c.write(websocket.PingMessage, nil)
				c.send(protocol.Heartbeat{})
			}
		case <-c.ctx.Done():
			return
		}
	}
}

// tell sends what the client does not yet know of the session, and returns a
// channel that is closed when there is more.
func (c *connection) tell(repeatTerminals bool) <-chan struct{} {
	c.tellMu.Lock()
	defer c.tellMu.Unlock()
	view := c.session.View()
	if view.Removed {
		c.deny(protocol.CloseAccessDenied, causeRemoved)
		return nil
	}
	if view.Session != c.told.Session {
		c.send(protocol.SessionChanged{Session: view.Session})
	}
	if view.Link != nil && (repeatTerminals || view.Link != c.told.Link || !slices.Equal(view.Terminals, c.told.Terminals)) {
		c.send(protocol.TerminalList{Terminals: append([]protocol.Terminal{}, view.Terminals...)})
	}
	c.told = view
	return view.Changed
}

// listen handles the client's messages, in order, until the socket ends.
func (c *connection) listen() {
	alive := func(string) error { return c.ws.SetReadDeadline(time.Now().Add(protocol.SilenceTimeout)) }
	answerPing := c.ws.PingHandler()
	c.ws.SetPongHandler(func(data string) error {
		c.meter(len(data))
		return alive(data)
	})
	c.ws.SetPingHandler(func(data string) error {
		c.meter(len(data))
		return errors.Join(answerPing(data), alive(data))
	})
	var buf bytes.Buffer
	for alive("") == nil {
		kind, data, err := c.read(&buf, protocol.MaxControlMessage)
		if errors.Is(err, errTooLong) {
			c.end(websocket.CloseMessageTooBig, fmt.Sprintf("A message is over the limit of %d bytes", protocol.MaxControlMessage))
		}
		if err != nil || c.expired() {
			return
		}
		c.meter(len(data))
		if kind == websocket.BinaryMessage {
			c.answer(nil, c.input(data))
			continue
		}
		message, err := schema.Message(data)
		if limited := c.charge(message, err == nil); limited != nil {
			err = limited
		}
		if err == nil {
			err = c.handle(message)
		}
		c.answer(message, err)
	}
}

func (c *connection) meter(size int) {
	c.server.limits.inputBytes.Wait(c.ctx, c.session.ID, max(size, minFrameCost))
}

// charge counts a message against the limit of its kind.
func (c *connection) charge(message protocol.Message, valid bool) error {
	limits, key := c.server.limits, c.session.ID
	if valid {
		switch message.(type) {
		case *protocol.Ack, *protocol.EndInput, *protocol.Signal, *protocol.CloseChannel:
			limits.acks.Wait(c.ctx, key, 1)
			return nil
		case *protocol.Resize, *protocol.RewatchFiles:
			limits.resizes.Wait(c.ctx, key, 1)
			return nil
		case *protocol.Ping, *protocol.Auth:
			return limits.heartbeats.Take(key, c.server.Now())
		}
	}
	return limits.control.Take(key, c.server.Now())
}

func (c *connection) handle(message protocol.Message) error {
	switch m := message.(type) {
	case *protocol.Auth:
		c.renew(m)
	case *protocol.Ping:
		c.send(protocol.Pong{ID: m.ID})
	case *protocol.KeepAlive:
		c.session.Touch()
	case *protocol.ListTerminals:
		return c.listTerminals(m.ID)
	case *protocol.Resize, *protocol.EndInput, *protocol.Signal, *protocol.RewatchFiles:
		c.forward(m)
	case *protocol.WatchConsole:
		return c.watchConsole(m)
	case *protocol.WatchApprovals:
		c.watchApprovals()
	case *protocol.WatchDebug:
		c.watchDebug()
	case *protocol.OfferPreview:
		c.server.Agents.Panes.Offer(c.pane)
	case *protocol.PreviewAnswer:
		c.server.Agents.Panes.Answer(c.pane, m)
	case *protocol.Ack:
		return c.acknowledge(m)
	case *protocol.CloseChannel:
		if ch := c.channel(m.Channel); ch != nil {
			ch.close()
		}
	default:
		if row, found := link.FindForwarded(m); found {
			return c.forwardRequest(row, m)
		}
		return fmt.Errorf("no handler for the message %q", message.Type())
	}
	return nil
}

// answer reports a message's failure in the way that its sender waits for.
func (c *connection) answer(message protocol.Message, err error) {
	if err == nil {
		return
	}
	safe := c.server.safeError(c.call, err)
	opening := 0
	if message != nil {
		if row, _ := link.FindForwarded(message); row.OpensChannel {
			opening = channelOf(message)
		}
	}
	if opening > 0 && c.channel(opening) == nil {
		c.send(protocol.ChannelClosed{Channel: opening, Reason: protocol.ClosedError, Error: &safe})
		return
	}
	safe.ID = requestID(message)
	c.send(safe)
}

func requestID(message protocol.Message) int {
	switch m := message.(type) {
	case *protocol.Ping:
		return m.ID
	case *protocol.ListTerminals:
		return m.ID
	case *protocol.OpenTerminal:
		return m.ID
	case *protocol.RenameTerminal:
		return m.ID
	case *protocol.CloseTerminal:
		return m.ID
	}
	return 0
}
