package link

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// flow carries one stream's bytes in both directions, with flow control.
type flow struct {
	link *Link
	id   uint32
	// closed is closed when this end closes the stream. readable and writable each wake their single waiter.
	closed             chan struct{}
	readable, writable chan struct{}
	// flags are sent with the next frame of data. Only the writing goroutine uses them.
	flags uint16
	// onEnd is called once either end has closed.
	onEnd func()

	mu sync.Mutex
	// unread is nil when it is empty. consumed counts the bytes read since the last window update.
	unread   *bytes.Buffer
	consumed int
	// sendWindow is how many bytes may still be sent.
	sendWindow int
	// read counts all bytes ever read.
	read int64
	wide bool
	// end is the error that a reader gets after unread, once the peer has closed.
	end             error
	readBy, writeBy time.Time
}

var errReset = errors.New("the peer reset the stream")

func wake(waiter chan struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

// unacknowledged counts the bytes received that no window update has acknowledged yet. The caller must hold f.mu.
func (f *flow) unacknowledged() int {
	if f.unread == nil {
		return f.consumed
	}
	return f.consumed + f.unread.Len()
}

func (f *flow) receive(frame muxFrame) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch body := frame[muxHeader:]; {
	case frame.kind() == muxWindowUpdate:
		if f.link.side == serverSide && frame.length() > muxWindow {
			f.widen()
		}
		f.sendWindow = min(f.sendWindow+frame.length(), f.window(f.link.side.other()))
		wake(f.writable)
	case isClosed(f.closed):
		f.link.acknowledgeDiscarded(f.id, len(body))
	case f.unacknowledged()+len(body) > f.window(f.link.side):
		return errors.New("the peer sent beyond a stream's window")
	case len(body) > 0 && f.end == nil:
		if f.unread == nil {
			f.unread, _ = f.pool().Get().(*bytes.Buffer)
		}
		f.unread.Write(body)
		wake(f.readable)
	}
	if frame.has(muxFIN | muxRST) {
		f.end = io.EOF
		if frame.has(muxRST) {
			f.end = errReset
		}
		f.onEnd()
		wake(f.readable)
		wake(f.writable)
	}
	return nil
}

// await blocks until it is woken, the deadline passes, or the stream or the link ends.
func (f *flow) await(woken <-chan struct{}, deadline time.Time) error {
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(time.Until(deadline))
	}
	select {
	case <-woken:
		return nil
	case <-expired:
		return os.ErrDeadlineExceeded
	case <-f.closed:
		return net.ErrClosed
	case <-f.link.Done():
		return errEnded
	}
}

// Read gives all that arrived before the peer closed or the link ended, and then io.EOF.
func (f *flow) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		over := isClosed(f.link.Done())
		f.mu.Lock()
		deadline := f.readBy
		switch {
		case isClosed(f.closed):
			err = net.ErrClosed
		case f.unread != nil:
			n = f.consume(p)
		case f.end == nil && over:
			err = io.EOF
		default:
			err = f.end
		}
		f.mu.Unlock()
		if n == 0 && err == nil {
			if err = f.await(f.readable, deadline); errors.Is(err, errEnded) {
				err = nil
			}
		}
	}
	return n, err
}

// consume must be called with f.mu held.
func (f *flow) consume(p []byte) int {
	n, _ := f.unread.Read(p)
	if f.unread.Len() == 0 {
		f.unread.Reset()
		f.pool().Put(f.unread)
		f.unread = nil
	}
	f.consumed += n
	f.read += int64(n)
	// The update is never later than one ordinary window, since the server may not have widened the stream.
	if f.consumed >= min(f.window(f.link.side)/2, muxWindow) {
		if f.link.side == guestSide && f.read >= wideAfter && f.widen() {
			f.consumed += wideWindow - muxWindow
		}
		f.link.out.post(muxHead(muxWindowUpdate, 0, f.id, f.consumed))
		f.consumed = 0
	}
	return n
}

// write sends the two parts as one run of bytes, and returns once the connection has them.
// If more is true the caller is about to write again, and the bytes may be buffered until then.
func (f *flow) write(first, second []byte, more bool) error {
	for len(first)+len(second) > 0 {
		f.mu.Lock()
		size, deadline, end := min(f.sendWindow, len(first)+len(second), muxWindow), f.writeBy, f.end
		f.sendWindow -= size
		follows := more && f.sendWindow > 0
		f.mu.Unlock()
		if errors.Is(end, errReset) {
			return end
		} else if isClosed(f.link.Done()) {
			return errEnded
		}
		var next <-chan struct{} = f.writable
		if size > 0 {
			head, cut := muxHead(muxData, f.flags, f.id, size), min(size, len(first))
			var err error
			if next, err = f.link.out.put(f.closed, head[:], first[:cut], second[:size-cut], follows); err != nil {
				return err
			}
			f.flags, first, second = 0, first[cut:], second[size-cut:]
		}
		if next != nil {
			if err := f.await(next, deadline); err != nil && !(size > 0 && isClosed(next)) {
				return err
			}
		}
	}
	return nil
}

// setDeadlines sets each deadline that is not nil. The change also applies to a call that is already blocked.
func (f *flow) setDeadlines(read, write *time.Time) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if read != nil {
		f.readBy = *read
		wake(f.readable)
	}
	if write != nil {
		f.writeBy = *write
		wake(f.writable)
	}
	return nil
}

// close must be called only once. It acknowledges all unread bytes, so that the peer is not left blocked.
func (f *flow) close() {
	f.mu.Lock()
	close(f.closed)
	f.link.out.post(muxHead(muxWindowUpdate, muxFIN, f.id, f.unacknowledged()))
	f.unread = nil
	if f.wide {
		<-f.link.wide
	}
	f.mu.Unlock()
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	delete(f.link.streams, f.id)
}
