package link

import (
	"io"
	"net"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
)

// maxPosted bounds the bodiless frames queued for a peer that has stopped reading. Their senders never block.
const maxPosted = 1 << 15

// writer seals frames and sends them in order. It never waits. What the connection cannot take at
// once is left to a goroutine, which sends all that has gathered in one write.
type writer struct {
	conn io.Writer
	// tryWrite writes without blocking. It is nil if the connection cannot do that.
	tryWrite func([]byte) int
	// fail ends the link.
	fail func()

	mu       sync.Mutex
	out      *direction
	flushing bool
	// queued holds the records that no write has started on. sent is closed once they are written.
	queued *[]byte
	sent   chan struct{}
	posted int
}

// records holds buffers, so that an idle link has none.
var records = sync.Pool{New: func() any { return new([]byte) }}

func newWriter(conn net.Conn, out *direction, fail func()) *writer {
	w := &writer{conn: conn, out: out, fail: fail}
	if socket, ok := conn.(*rawconn.Conn); ok {
		w.tryWrite = socket.TryWrite
	}
	return w
}

// post sends a frame that has no body.
func (w *writer) post(head [muxHeader]byte) (sent <-chan struct{}) {
	sent, _ = w.put(nil, head[:], nil, nil, false)
	return sent
}

// put sends a frame, unless its stream is closed. It returns a channel that is closed once the frame is written.
// The channel is nil if the frame is written already, or is buffered because another follows at once.
func (w *writer) put(closed <-chan struct{}, head, first, second []byte, follows bool) (sent <-chan struct{}, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if isClosed(closed) {
		return nil, net.ErrClosed
	} else if closed == nil && w.posted >= maxPosted {
		go w.fail()
		return nil, net.ErrClosed
	}
	if w.queued == nil {
		w.queued, _ = records.Get().(*[]byte)
		*w.queued = (*w.queued)[:0]
	}
	data := w.out.seal(*w.queued, head, first, second)
	if !w.flushing && w.tryWrite != nil {
		if follows && len(data) < wideBatch {
			*w.queued = data
			return nil, nil
		}
		data = data[:copy(data, data[w.tryWrite(data):])]
	}
	*w.queued = data
	if len(data) == 0 {
		records.Put(w.queued)
		w.queued = nil
		return nil, nil
	}
	if w.sent == nil {
		w.sent = make(chan struct{})
	}
	w.posted++
	if !w.flushing {
		w.flushing = true
		go w.flush()
	}
	return w.sent, nil
}

func (w *writer) flush() {
	for {
		w.mu.Lock()
		data, sent := w.queued, w.sent
		w.queued, w.sent, w.posted, w.flushing = nil, nil, 0, data != nil
		w.mu.Unlock()
		if data == nil {
			return
		}
		timer := time.AfterFunc(keepAliveInterval, w.fail)
		_, err := w.conn.Write(*data)
		timer.Stop()
		if err != nil {
			w.fail()
		} else {
			close(sent)
		}
		records.Put(data)
	}
}
