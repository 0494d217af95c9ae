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

// flow is the bytes of one stream, each way within its window.
type flow struct {
	link *Link
	id   uint32
	// closed is closed by this end. Readable and writable wake the one caller that waits on each.
	closed             chan struct{}
	readable, writable chan struct{}
	// flags go with the next bytes. They belong to the writer.
	flags uint16
	// over is called once either end has closed.
	over func()

	mu sync.Mutex
	// unread is nil when it is empty. Taken is what was read since the peer last heard.
	unread *bytes.Buffer
	taken  int
	// room is what may still be sent.
	room int
	// read counts all that was ever taken.
	read int64
	wide bool
	// end is what follows unread, once that is known.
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

// held is what the peer has sent and not been given room for again. It needs f.mu.
func (f *flow) held() int {
	if f.unread == nil {
		return f.taken
	}
	return f.taken + f.unread.Len()
}

func (f *flow) receive(frame muxFrame) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch body := frame[muxHeader:]; {
	case frame.kind() == muxWindowUpdate:
		if f.link.side == serverSide && frame.length() > muxWindow {
			f.widen()
		}
		f.room = min(f.room+frame.length(), f.window(f.link.side.other()))
		wake(f.writable)
	case ended(f.closed):
		f.link.discarded(f.id, len(body))
	case f.held()+len(body) > f.window(f.link.side):
		return errors.New("the peer sent beyond a stream's window")
	case len(body) > 0 && f.end == nil:
		if f.unread == nil {
			f.unread, _ = f.pool().Get().(*bytes.Buffer)
		}
		f.unread.Write(body)
		wake(f.readable)
	}
	if frame.has(muxFIN | muxRST) {
		if f.end = io.EOF; frame.has(muxRST) {
			f.end = errReset
		}
		f.over()
		wake(f.readable)
		wake(f.writable)
	}
	return nil
}

// await waits for a reason to look again.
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
		over := ended(f.link.Done())
		f.mu.Lock()
		deadline := f.readBy
		switch {
		case ended(f.closed):
			err = net.ErrClosed
		case f.unread != nil:
			n = f.take(p)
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

// take needs f.mu.
func (f *flow) take(p []byte) int {
	n, _ := f.unread.Read(p)
	if f.unread.Len() == 0 {
		f.unread.Reset()
		f.pool().Put(f.unread)
		f.unread = nil
	}
	// A server that has not widened the stream has only the ordinary window, so no wait is longer than that.
	if f.taken, f.read = f.taken+n, f.read+int64(n); f.taken >= min(f.window(f.link.side)/2, muxWindow) {
		if f.link.side == guestSide && f.read >= wideAfter && f.widen() {
			f.taken += wideWindow - muxWindow
		}
		f.link.out.post(muxHead(muxWindowUpdate, 0, f.id, f.taken))
		f.taken = 0
	}
	return n
}

// write sends the two parts as one run of bytes, and returns once the connection has them.
// With more, the caller is about to write again, and they may wait for that.
func (f *flow) write(first, second []byte, more bool) error {
	for len(first)+len(second) > 0 {
		f.mu.Lock()
		size, deadline, end := min(f.room, len(first)+len(second), muxWindow), f.writeBy, f.end
		f.room -= size
		follows := more && f.room > 0
		f.mu.Unlock()
		if errors.Is(end, errReset) {
			return end
		} else if ended(f.link.Done()) {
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
			if err := f.await(next, deadline); err != nil && !(size > 0 && ended(next)) {
				return err
			}
		}
	}
	return nil
}

// setDeadlines leaves alone one that is nil. It also reaches a call that waits for the peer.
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

// close must be called only once. It gives the peer back the room of all that is unread.
func (f *flow) close() {
	f.mu.Lock()
	close(f.closed)
	f.link.out.post(muxHead(muxWindowUpdate, muxFIN, f.id, f.held()))
	if f.unread = nil; f.wide {
		<-f.link.wide
	}
	f.mu.Unlock()
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	delete(f.link.streams, f.id)
}
