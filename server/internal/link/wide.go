package link

import (
	"bytes"
	"sync"

	"github.com/carrel-dev/carrel/server/protocol"
)

// A download into the sandbox would stall on the ordinary window, so the guest widens it, by giving
// more room than it has been sent. Each end counts its wide streams, and so bounds its own memory.
const (
	wideAfter  = 4 << 20
	wideWindow = 2 << 20
	maxWide    = 4
	// wideBatch is how much the server sends on a wide stream in one write.
	wideBatch = 4 * protocol.MaxPayload
)

// widen reports whether the stream has just become wide. It needs f.mu.
func (f *flow) widen() bool {
	if f.wide || ended(f.closed) {
		return false
	}
	select {
	case f.link.wide <- struct{}{}:
		f.wide = true
	default:
	}
	return f.wide
}

// window is that of the way to one side. It needs f.mu.
func (f *flow) window(to side) int {
	if f.wide && to == guestSide {
		return wideWindow
	}
	return muxWindow
}

// batch is the most that is worth reading for one send.
func (f *flow) batch() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.wide && f.link.side == serverSide {
		return wideBatch
	}
	return protocol.MaxPayload
}

var buffers, wideBuffers = sync.Pool{New: newBuffer}, sync.Pool{New: newBuffer}

func newBuffer() any { return new(bytes.Buffer) }

// pool keeps a buffer that grew on a wide stream from the many others. It needs f.mu.
func (f *flow) pool() *sync.Pool {
	if f.wide {
		return &wideBuffers
	}
	return &buffers
}
