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
	// maxResizes bounds the resizes that are queued for a viewer. Beyond
	// that, the viewer gets a snapshot instead.
	maxResizes = 256
	// A PTY gives at most 4 KiB at a time. After sending bulkSize or more, which typing never produces, a
	// viewer waits up to batchTime for batchSize more bytes, and so wakes the server less often.
	bulkSize  = 1 << 10
	batchSize = 48 << 10
	batchTime = 2 * time.Millisecond
)

// viewer is one channel's position in a terminal's output.
type viewer struct {
	terminal *terminal
	source   *input.Source
	accepted int64 // bytes of input accepted from this writer before this channel
	// wake signals that there may be something to send, and batchReady that batchSize of output is waiting.
	wake, batchReady wakeup
	buf              []byte // owned by the sending goroutine

	// Guarded by terminal.mu, as are the fields below. These four are sent in this order.
	attached *protocol.Attached
	backlog  []byte
	offset   int64
	resizes  []resize

	needsSnapshot bool // resizes were dropped, so the viewer needs a snapshot
	sent, acked   int64
	progressAt    time.Time // when the viewer last consumed output, or had none waiting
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
	v := &viewer{terminal: t, wake: newWakeup(), batchReady: newWakeup(), progressAt: time.Now()}
	v.source, v.accepted = t.input.Attach(request.Writer, v.wake.send)
	if request.Foreground != "" || request.Background != "" {
		t.screen.SetColors(request.Foreground, request.Background)
	}
	if at := request.Offset; at != nil && *at >= max(t.ring.start(), t.resizedAt) && *at <= t.ring.end {
		v.catchUp(false, t.ring.appendRange(nil, *at, t.ring.end))
	} else {
		v.catchUp(true, t.screen.Snapshot())
	}
	t.viewers[v] = struct{}{}
	t.viewerProgress.send()
	return v, nil
}

// catchUp moves the viewer to the end of the output, and queues backlog to bring it there.
// The caller must hold terminal.mu.
func (v *viewer) catchUp(reset bool, backlog []byte) {
	t := v.terminal
	cols, rows := t.screen.Size()
	v.attached = &protocol.Attached{
		Cols: cols, Rows: rows, Reset: reset,
		Backlog: int64(len(backlog)), Offset: t.ring.end, Input: v.accepted,
	}
	v.backlog, v.offset, v.resizes, v.needsSnapshot = backlog, t.ring.end, nil, false
}

// behind returns how many bytes of output have yet to be sent to the viewer. The caller must hold terminal.mu.
func (v *viewer) behind() int64 { return int64(len(v.backlog)) + v.terminal.ring.end - v.offset }

// queueResize queues a resize for the viewer. The caller must hold terminal.mu.
func (v *viewer) queueResize(r resize) {
	if len(v.resizes) < maxResizes {
		v.resizes = append(v.resizes, r)
	} else {
		v.needsSnapshot = true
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
		t.viewerProgress.send()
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
	total = min(total, v.sent)
	if total > v.acked {
		v.acked, v.progressAt = total, time.Now()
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
			err = stream.SendData(protocol.StreamData, data)
			if len(data) >= bulkSize {
				v.awaitBatch()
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

func (v *viewer) awaitBatch() {
	v.terminal.mu.Lock()
	enough := v.behind() >= batchSize
	select {
	case <-v.batchReady:
	default:
	}
	v.terminal.mu.Unlock()
	if !enough {
		select {
		case <-v.batchReady:
		case <-time.After(batchTime):
		}
	}
}

// next returns the message or data to send now, or neither.
func (v *viewer) next() (protocol.Message, []byte) {
	t := v.terminal
	t.mu.Lock()
	defer t.mu.Unlock()
	room := min(protocol.OutputWindow-(v.sent-v.acked), protocol.MaxPayload)
	needsSnapshot := v.needsSnapshot || v.offset < t.ring.start()
	if needsSnapshot && room > 0 && v.attached == nil && len(v.backlog) == 0 {
		v.catchUp(true, t.screen.Snapshot())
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
	case needsSnapshot:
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
	v.backlog = v.backlog[n:]
	if len(v.backlog) == 0 {
		v.backlog = nil
	}
	return v.count(data)
}

func (v *viewer) takeLive(n int64) []byte {
	v.buf = v.terminal.ring.appendRange(v.buf[:0], v.offset, v.offset+n)
	v.offset += n
	return v.count(v.buf)
}

// count charges data to the flow-control window and returns it, or nil if data is empty.
func (v *viewer) count(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	v.sent += int64(len(data))
	v.progressAt = time.Now()
	v.terminal.viewerProgress.send()
	return data
}
