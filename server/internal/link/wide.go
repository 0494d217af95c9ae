package link

import (
	"bytes"
	"sync"

	"github.com/carrel-dev/carrel/server/protocol"
)

// A download into the sandbox would stall on the ordinary window. So the guest widens that stream's window, by
// acknowledging more bytes than it has received. Each end limits its wide streams, which bounds its own memory.
const (
	wideAfter  = 4 << 20
	wideWindow = 2 << 20
	maxWide    = 4
	// wideBatch is how much the server sends on a wide stream in one write.
	wideBatch = 4 * protocol.MaxPayload
)

// widen reports whether the stream has just become wide. The caller must hold f.mu.
func (f *flow) widen() bool {
	if f.wide || isClosed(f.closed) {
		return false
	}
	select {
	case f.link.wide <- struct{}{}:
		f.wide = true
	default:
	}
	return f.wide
}

// window returns the size of the window in the direction of one side. The caller must hold f.mu.
func (f *flow) window(to side) int {
	if f.wide && to == guestSide {
		return wideWindow
	}
	return muxWindow
}

// batch returns the most bytes that are worth reading for one send.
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

// pool keeps wide streams' large buffers apart, so that ordinary streams do not hold them. The caller must hold f.mu.
func (f *flow) pool() *sync.Pool {
	if f.wide {
		return &wideBuffers
	}
	return &buffers
}
