package link

import (
	"bufio"
	"encoding/binary"
	"errors"
	"time"
)

// Streams share the link in yamux's wire format. A frame's header is the version 0, a type, two
// bytes of flags, four of stream id and four of length. The code is not yamux's, which passes each
// write through a goroutine of its own, and trusts its peer with locks and memory.
const (
	muxHeader = 12
	// muxWindow is the most that a stream may have sent and its peer not yet read.
	muxWindow = 256 << 10

	muxData         = 0
	muxWindowUpdate = 1
	muxPing         = 2

	muxSYN = 1
	muxACK = 2
	muxFIN = 4
	muxRST = 8
)

// maxPings bounds the pings from a peer that does not read the answers. An honest peer has at most one outstanding.
const maxPings = 8

type muxFrame []byte

func muxHead(kind byte, flags uint16, stream uint32, length int) (head [muxHeader]byte) {
	head[1] = kind
	binary.BigEndian.PutUint16(head[2:], flags)
	binary.BigEndian.PutUint32(head[4:], stream)
	binary.BigEndian.PutUint32(head[8:], uint32(length))
	return head
}

func (f muxFrame) kind() byte            { return f[1] }
func (f muxFrame) has(flags uint16) bool { return binary.BigEndian.Uint16(f[2:])&flags != 0 }
func (f muxFrame) stream() uint32        { return binary.BigEndian.Uint32(f[4:]) }
func (f muxFrame) length() int           { return int(binary.BigEndian.Uint32(f[8:])) }

// read hands frames to their streams until the link fails. It never waits for a stream's reader.
func (l *Link) read(from *bufio.Reader, in *direction) {
	defer l.Close()
	for {
		if frame, err := in.open(from); err != nil || l.receive(frame) != nil {
			return
		}
	}
}

func (l *Link) receive(f muxFrame) error {
	switch {
	case len(f) < muxHeader || f[0] != 0 || f.kind() > muxPing:
		return errors.New("a record on the link is not a frame, or is a go-away frame")
	case f.kind() == muxData && len(f) != muxHeader+f.length(), f.kind() != muxData && len(f) != muxHeader:
		return errors.New("a record on the link is not one whole frame")
	case f.kind() == muxPing:
		return l.handlePing(f)
	case f.has(muxSYN):
		if err := l.admit(f.stream()); err != nil {
			return err
		}
	}
	l.mu.Lock()
	s := l.streams[f.stream()]
	l.mu.Unlock()
	if s != nil {
		return s.flow.receive(f)
	}
	l.acknowledgeDiscarded(f.stream(), len(f)-muxHeader)
	return nil
}

// acknowledgeDiscarded keeps the window of a closed stream open, so that the peer is not stuck in a send.
func (l *Link) acknowledgeDiscarded(stream uint32, size int) {
	if size > 0 {
		l.out.post(muxHead(muxWindowUpdate, 0, stream, size))
	}
}

func (l *Link) admit(id uint32) error {
	if l.side == serverSide {
		return errors.New("the guest opened a stream, which only the server may")
	}
	s := l.newStream(id)
	l.out.post(muxHead(muxWindowUpdate, muxACK, id, 0))
	select {
	case l.arrivals <- s:
	case <-l.Done():
	}
	return nil
}

func (l *Link) handlePing(f muxFrame) error {
	switch {
	case !f.has(muxSYN):
		l.awaitsPong.Store(false)
	case l.pong == nil || isClosed(l.pong):
		wake(l.pingReceived)
		l.pings, l.pong = 0, l.out.post(muxHead(muxPing, muxACK, 0, f.length()))
	default:
		if l.pings++; l.pings > maxPings {
			return errors.New("the peer floods the link with pings")
		}
	}
	return nil
}

// keepAlive pings, and ends the link if the previous ping has had no answer.
func (l *Link) keepAlive() {
	pause := keepAliveInterval
	if l.side == guestSide {
		pause += time.Second // The server's pings show that it is alive, so an idle guest need not wake to send any.
	}
	for {
		select {
		case <-time.After(pause): // A timer that is reset would still wake the process at its old time.
		case <-l.pingReceived:
			wake(l.keepalives)
			continue
		case <-l.Done():
			return
		}
		if l.awaitsPong.Swap(true) {
			_ = l.Close()
		}
		l.out.post(muxHead(muxPing, muxSYN, 0, 0))
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
