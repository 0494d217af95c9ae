package link

import (
	"io"
	"net"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
)

// maxPosted bounds the frames that wait for a peer which takes nothing, and for which nobody waits.
const maxPosted = 1 << 15

// writer seals frames and sends them in order. It never waits. What the connection cannot take at
// once is left to a goroutine, which sends all that has gathered in one write.
type writer struct {
	conn io.Writer
	// now is nil for a connection that cannot be written to without waiting.
	now func([]byte) int
	// fail ends the link.
	fail func()

	mu       sync.Mutex
	out      *direction
	flushing bool
	// queued is what no write has begun on. Sent is closed once it is written.
	queued *[]byte
	sent   chan struct{}
	posted int
}

// records holds buffers, so that an idle link has none.
var records = sync.Pool{New: func() any { return new([]byte) }}

func newWriter(conn net.Conn, out *direction, fail func()) *writer {
	w := &writer{conn: conn, out: out, fail: fail}
	if socket, ok := conn.(*rawconn.Conn); ok {
		w.now = socket.TryWrite
	}
	return w
}

// post sends a frame that has no body.
func (w *writer) post(head [muxHeader]byte) (sent <-chan struct{}) {
	sent, _ = w.put(nil, head[:], nil, nil, false)
	return sent
}

// put sends a frame, unless closed is. The result is nil if it is written already, or is
// to go with one that follows at once.
func (w *writer) put(closed <-chan struct{}, head, first, second []byte, follows bool) (sent <-chan struct{}, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ended(closed) {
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
	if !w.flushing && w.now != nil {
		if follows && len(data) < wideBatch {
			*w.queued = data
			return nil, nil
		}
		data = data[:copy(data, data[w.now(data):])]
	}
	if *w.queued = data; len(data) == 0 {
		records.Put(w.queued)
		w.queued = nil
		return nil, nil
	}
	if w.sent == nil {
		w.sent = make(chan struct{})
	}
	if w.posted++; !w.flushing {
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
		if timer.Stop(); err != nil {
			w.fail()
		} else {
			close(sent)
		}
		records.Put(data)
	}
}
