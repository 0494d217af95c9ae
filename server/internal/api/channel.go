package api

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// askGuest passes on a request that has one answer.
func (c *connection) askGuest(request protocol.Message) error {
	c.session.Touch()
	reply, err := firstReply[protocol.Message](c.ctx, c.server, c.call, link.CapTerminal, request)
	if err != nil {
		return err
	}
	switch reply := reply.(type) {
	case *link.Done:
	case *protocol.TerminalOpened:
		reply.ID = requestID(request)
		c.send(reply)
	default:
		return c.server.misbehaved(c.call)
	}
	return nil
}

// listTerminals asks the guest, because the session's own list may lag behind
// the request before this one.
func (c *connection) listTerminals(id int) error {
	status, err := firstReply[*link.Status](c.ctx, c.server, c.call, link.CapTerminal, link.Watch{})
	if err == nil {
		c.send(protocol.TerminalList{ID: id, Terminals: append([]protocol.Terminal{}, status.Terminals...)})
	}
	return err
}

// channel joins one of the client's channels to a stream of the guest's. It
// buffers nothing: the two ends hold each other to their windows.
type channel struct {
	number int
	stream *link.Stream
	// sent and acked count payload bytes of output.
	sent, acked    atomic.Int64
	closedByClient atomic.Bool
}

func (ch *channel) close() {
	ch.closedByClient.Store(true)
	_ = ch.stream.Close()
}

// channel returns nil for a channel that is not open. Messages for it are
// dropped, because they may have crossed its ChannelClosed.
func (c *connection) channel(number int) *channel {
	c.channelMu.Lock()
	defer c.channelMu.Unlock()
	return c.channels[number]
}

func (c *connection) openChannel(number int, capability string, request protocol.Message) error {
	c.channelMu.Lock()
	inUse, open := c.channels[number] != nil, len(c.channels)
	c.channelMu.Unlock()
	if inUse {
		return protocol.Errorf(protocol.CodeConflict, "channel %d is open already", number)
	} else if open >= protocol.MaxChannels {
		return protocol.Errorf(protocol.CodeLimit, "the connection has %d channels open, which is the limit", open)
	}
	x, err := c.server.open(c.ctx, c.call, capability, request, 0)
	if err != nil {
		return err
	}
	stream := x.Stream
	ch := &channel{number: number, stream: stream}
	c.channelMu.Lock()
	c.channels[number] = ch
	c.channelMu.Unlock()
	c.tasks.Go(func() {
		closed := c.relay(ch)
		_ = stream.Close()
		c.channelMu.Lock()
		delete(c.channels, number)
		c.channelMu.Unlock()
		closed.Channel = number
		c.send(closed)
		if closed.Reason == protocol.ClosedLink {
			// The link may be back already, and its list sent before this.
			c.tell(true)
		}
	})
	return nil
}

// relay passes the guest's side of a channel to the client, and returns how it
// ended. Messages are checked and written anew; none passes as it came.
func (c *connection) relay(ch *channel) protocol.ChannelClosed {
	broken := func() protocol.ChannelClosed {
		return protocol.ChannelClosed{Reason: protocol.ClosedError, Error: c.server.misbehaved(c.call)}
	}
	var buf []byte
	for c.ctx.Err() == nil {
		frame, err := ch.stream.Next()
		switch {
		case ch.closedByClient.Load():
			return protocol.ChannelClosed{Reason: protocol.ClosedByClient}
		case err != nil:
			return protocol.ChannelClosed{Reason: protocol.ClosedLink}
		case frame.Control == nil:
			if len(frame.Data) == 0 || ch.sent.Add(int64(len(frame.Data)))-ch.acked.Load() > protocol.OutputWindow {
				return broken()
			}
			buf = protocol.Frame{Stream: frame.Stream, Channel: ch.number, Payload: frame.Data}.Append(buf[:0])
			c.write(websocket.BinaryMessage, buf)
			continue
		}
		c.server.limits.guestMessages.wait(c.ctx, c.session.ID, 1)
		message, err := schema.Guest(link.FromGuest, frame.Control)
		if err != nil {
			return broken()
		}
		switch m := message.(type) {
		case *protocol.Attached:
			m.Channel = ch.number
		case *protocol.Resized:
			m.Channel = ch.number
		case *protocol.InputAck:
			m.Channel = ch.number
		case *protocol.FilesChanged:
			m.Channel = ch.number
		case *protocol.Status:
			m.Channel = ch.number
			m.Ports = c.server.PreviewRules.Judge(m.Ports)
		case *protocol.ChannelClosed:
			return *m
		case *protocol.Error:
			return protocol.ChannelClosed{Reason: protocol.ClosedError, Error: m}
		default:
			return broken()
		}
		c.send(message)
	}
	return protocol.ChannelClosed{Reason: protocol.ClosedByClient}
}

// input passes on a binary frame. It waits if the guest has no room for it.
func (c *connection) input(data []byte) error {
	frame, err := protocol.ParseFrame(data)
	if err == nil && frame.Stream != protocol.StreamData {
		err = errors.New("a client sends only stream 0")
	}
	if err != nil {
		return cmp.Or(c.charge(nil, false), error(protocol.Errorf(protocol.CodeInvalid, "%v", err)))
	}
	if ch := c.channel(frame.Channel); ch != nil && len(frame.Payload) > 0 {
		c.session.Touch()
		// A failure ends the stream, and relay reports that.
		_ = ch.stream.SendData(protocol.StreamData, frame.Payload)
	}
	return nil
}

func (c *connection) forward(number int, m protocol.Message) {
	if ch := c.channel(number); ch != nil {
		_ = ch.stream.Send(m)
	}
}

func (c *connection) acknowledge(m *protocol.Ack) error {
	ch := c.channel(m.Channel)
	switch {
	case ch == nil || m.Bytes <= ch.acked.Load():
	case m.Bytes > ch.sent.Load():
		return protocol.Errorf(protocol.CodeInvalid, "the ack is for %d bytes, but channel %d has sent %d", m.Bytes, m.Channel, ch.sent.Load())
	default:
		ch.acked.Store(m.Bytes)
		_ = ch.stream.Send(m)
	}
	return nil
}
