//go:build linux

package command

import (
	"context"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// window is the flow control for a command's output. Standard output and error share one protocol.OutputWindow.
type window struct {
	stream *link.Stream

	mu          sync.Mutex
	changed     sync.Cond
	sent, acked int64
}

func newWindow(stream *link.Stream) *window {
	w := &window{stream: stream}
	w.changed.L = &w.mu
	context.AfterFunc(stream.Context(), func() { w.ack(0) })
	return w
}

func (w *window) ack(total int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.acked = max(w.acked, min(total, w.sent))
	w.changed.Broadcast()
}

// send blocks until the window has room. It gives up only when the stream has ended.
func (w *window) send(kind protocol.Stream, p []byte) {
	for len(p) > 0 {
		n := w.reserve(int64(len(p)))
		if n == 0 || w.stream.SendData(kind, p[:n]) != nil {
			return
		}
		p = p[n:]
	}
}

func (w *window) reserve(want int64) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.stream.Context().Err() == nil {
		if n := min(want, protocol.OutputWindow-(w.sent-w.acked)); n > 0 {
			w.sent += n
			return n
		}
		w.changed.Wait()
	}
	return 0
}
