//go:build linux

package terminal

import (
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest/input"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxViewers bounds the viewers of one terminal.
	maxViewers = 64
	// maxResizes bounds the resizes that a viewer has yet to reach. With
	// more it gets a fresh screen instead.
	maxResizes = 256
	// A PTY gives at most 4 KiB at a time. After a piece of bulkSize, which no typing makes, a
	// viewer waits up to gatherTime for gatherSize more, and so wakes the server less often.
	bulkSize   = 1 << 10
	gatherSize = 48 << 10
	gatherTime = 2 * time.Millisecond
)

// viewer is one channel's place in a terminal's output.
type viewer struct {
	terminal *terminal
	source   *input.Source
	accepted int64 // from this writer, before this channel
	// wake is for any news, and gathered for gatherSize of output.
	wake, gathered nudge
	buf            []byte // owned by the sending goroutine

	// Guarded by terminal.mu. They are sent in this order.
	attached *protocol.Attached
	backlog  []byte
	offset   int64
	resizes  []resize

	lost        bool // it has missed resizes
	sent, acked int64
	movedAt     time.Time // when it last took output or had none to take
}

type resize struct {
	at         int64
	cols, rows int
}

func (t *terminal) attach(request *protocol.Attach) (*viewer, *protocol.Error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.viewers) >= maxViewers {
		return nil, protocol.Errorf(protocol.CodeLimit, "This terminal has %d viewers, which is the limit. Close one.", maxViewers)
	}
	v := &viewer{terminal: t, wake: newNudge(), gathered: newNudge(), movedAt: time.Now()}
	v.source, v.accepted = t.input.Attach(request.Writer, v.wake.send)
	if request.Foreground != "" || request.Background != "" {
		t.screen.SetColors(request.Foreground, request.Background)
	}
	if at := request.Offset; at != nil && *at >= max(t.ring.start(), t.resizedAt) && *at <= t.ring.end {
		v.begin(false, t.ring.appendRange(nil, *at, t.ring.end))
	} else {
		v.begin(true, t.screen.Snapshot())
	}
	t.viewers[v] = struct{}{}
	t.paced.send()
	return v, nil
}

// begin moves the viewer to the present, by way of backlog. It needs
// terminal.mu.
func (v *viewer) begin(reset bool, backlog []byte) {
	t := v.terminal
	cols, rows := t.screen.Size()
	v.attached = &protocol.Attached{
		Cols: cols, Rows: rows, Reset: reset,
		Backlog: int64(len(backlog)), Offset: t.ring.end, Input: v.accepted,
	}
	v.backlog, v.offset, v.resizes, v.lost = backlog, t.ring.end, nil, false
}

// behind returns how much output awaits the viewer. It needs terminal.mu.
func (v *viewer) behind() int64 { return int64(len(v.backlog)) + v.terminal.ring.end - v.offset }

// noteResize needs terminal.mu.
func (v *viewer) noteResize(r resize) {
	if len(v.resizes) < maxResizes {
		v.resizes = append(v.resizes, r)
	} else {
		v.lost = true
	}
	v.wake.send()
}

// serve runs the channel until its stream ends.
func (v *viewer) serve(stream *link.Stream) {
	t := v.terminal
	var wg sync.WaitGroup
	wg.Go(func() {
		v.send(stream)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.viewers, v)
		t.paced.send()
	})
	v.source.Receive(stream, func(m protocol.Message) {
		switch m := m.(type) {
		case *protocol.Ack:
			v.ack(m.Bytes)
		case *protocol.Resize:
			t.resize(m.Cols, m.Rows)
		}
	})
	_ = stream.Close()
	wg.Wait()
	v.source.Detach()
}

func (v *viewer) ack(total int64) {
	v.terminal.mu.Lock()
	defer v.terminal.mu.Unlock()
	if total = min(total, v.sent); total > v.acked {
		v.acked, v.movedAt = total, time.Now()
		v.wake.send()
	}
}

// send is the only writer to the stream. When the server closes first, send
// leaves the stream open, since input may remain to be read from it.
func (v *viewer) send(stream *link.Stream) {
	for stream.Context().Err() == nil {
		var err error
		switch message, data := v.next(); {
		case message != nil:
			err = stream.Send(message)
			if _, last := message.(*protocol.ChannelClosed); last {
				_ = stream.Close()
			}
		case data != nil:
			if err = stream.SendData(protocol.StreamData, data); len(data) >= bulkSize {
				v.gather()
			}
		default:
			select {
			case <-v.wake:
			case <-stream.Context().Done():
			}
		}
		if err != nil {
			return
		}
	}
}

func (v *viewer) gather() {
	v.terminal.mu.Lock()
	enough := v.behind() >= gatherSize
	select {
	case <-v.gathered:
	default:
	}
	v.terminal.mu.Unlock()
	if !enough {
		select {
		case <-v.gathered:
		case <-time.After(gatherTime):
		}
	}
}

// next returns the message or data to send now, or neither.
func (v *viewer) next() (protocol.Message, []byte) {
	t := v.terminal
	t.mu.Lock()
	defer t.mu.Unlock()
	room := min(protocol.OutputWindow-(v.sent-v.acked), protocol.MaxPayload)
	lost := v.lost || v.offset < t.ring.start()
	if lost && room > 0 && v.attached == nil && len(v.backlog) == 0 {
		v.begin(true, t.screen.Snapshot())
	}
	if attached := v.attached; attached != nil {
		v.attached = nil
		return attached, nil
	}
	if v.source.Fenced() {
		return &protocol.ChannelClosed{Reason: protocol.ClosedByClient}, nil
	}
	if ack, due := v.source.Ack(); due {
		return ack, nil
	}
	until := t.ring.end
	if len(v.resizes) > 0 {
		until = v.resizes[0].at
	}
	switch {
	case len(v.backlog) > 0:
		return nil, v.takeBacklog(room)
	case lost:
		return nil, nil
	case v.offset < until:
		return nil, v.takeLive(min(room, until-v.offset))
	case len(v.resizes) > 0:
		r := v.resizes[0]
		v.resizes = v.resizes[1:]
		return protocol.Resized{Cols: r.cols, Rows: r.rows}, nil
	case t.exit != nil:
		return t.exit, nil
	}
	return nil, nil
}

func (v *viewer) takeBacklog(room int64) []byte {
	n := min(room, int64(len(v.backlog)))
	data := v.backlog[:n]
	if v.backlog = v.backlog[n:]; len(v.backlog) == 0 {
		v.backlog = nil
	}
	return v.count(data)
}

func (v *viewer) takeLive(n int64) []byte {
	v.buf = v.terminal.ring.appendRange(v.buf[:0], v.offset, v.offset+n)
	v.offset += n
	return v.count(v.buf)
}

// count charges data to the window, and returns nil if there is none.
func (v *viewer) count(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	v.sent += int64(len(data))
	v.movedAt = time.Now()
	v.terminal.paced.send()
	return data
}
