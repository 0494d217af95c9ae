package link

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/protocol"
)

// sizes are mostly at the edges of a window, and of the half that earns an update.
var sizes = rapid.OneOf(
	rapid.IntRange(0, 64),
	rapid.SampledFrom([]int{muxWindow/2 - 1, muxWindow / 2, muxWindow - 1, muxWindow}),
	rapid.IntRange(0, muxWindow),
)

// account is what a stream should make of a guest's frames.
type account struct {
	stream *Stream
	unread []byte
	// taken is what was read, and not yet given back to the guest as room.
	taken         int
	ended, closed bool
}

// arrive reports whether the frame breaks the rules.
func (a *account) arrive(kind byte, flags uint16, body []byte) (broken bool) {
	if a.closed {
		return false
	} else if kind == muxData && a.taken+len(a.unread)+len(body) > muxWindow {
		return true
	} else if !a.ended {
		a.unread = append(a.unread, body...)
	}
	a.ended = a.ended || flags&(muxFIN|muxRST) != 0
	return false
}

func (a *account) read(t *rapid.T, size int) {
	got := make([]byte, size)
	n, err := a.stream.flow.Read(got)
	var right bool
	switch want := a.unread[:min(size, len(a.unread))]; {
	case a.closed:
		right = errors.Is(err, net.ErrClosed)
	case len(want) > 0:
		right = err == nil && bytes.Equal(got[:n], want)
		if a.unread, a.taken = a.unread[n:], a.taken+n; a.taken >= muxWindow/2 {
			a.taken = 0
		}
	case a.ended:
		right = errors.Is(err, io.EOF) || errors.Is(err, errReset)
	default:
		right = errors.Is(err, os.ErrDeadlineExceeded)
	}
	if !right {
		t.Fatalf("stream %d gave %d bytes and %v", a.stream.flow.id, n, err)
	}
}

// Whatever a guest sends, a stream gives only its own bytes, in order, and holds at most a window.
// The link refuses just the frames that break the rules.
func TestAnyFramesKeepStreamsApartAndBounded(t *testing.T) {
	noise := random(2 * muxWindow)
	rapid.Check(t, func(r *rapid.T) {
		server, peer := hostile(t)
		defer server.Close()
		go func() { _, _ = io.Copy(io.Discard, peer.conn) }()
		accounts := map[uint32]*account{}
		for _, id := range []uint32{1, 3} {
			accounts[id] = &account{stream: server.newStream(id)}
			must(t, accounts[id].stream.SetDeadline(time.Now()))
		}
		for step := range 40 {
			id := rapid.SampledFrom([]uint32{1, 3, 1, 3, 0, 2, 5}).Draw(r, "stream")
			a, size := accounts[id], sizes.Draw(r, "size")
			switch act := rapid.IntRange(0, 20).Draw(r, "act"); {
			case a != nil && act < 10:
				a.read(r, max(size, 1))
			case a != nil && act == 10:
				a.closed = a.stream.Close() == nil
			default:
				kind, length, body := byte(muxData), uint32(size), noise[step:step+size]
				if act > 17 {
					kind, length, body = muxWindowUpdate, rapid.Uint32().Draw(r, "room"), nil
				}
				flags := rapid.SampledFrom(append(make([]uint16, 20), muxACK, muxFIN, muxRST, muxSYN, 0xfff0)).Draw(r, "flags")
				broken := flags&muxSYN != 0 || a != nil && a.arrive(kind, flags, body)
				if err := server.receive(append(header(kind, flags, id, length), body...)); broken != (err != nil) {
					r.Fatalf("the frame breaks the rules: %t, and the link says %v", broken, err)
				} else if broken {
					return
				}
			}
			for id, a := range accounts {
				f := &a.stream.flow
				if f.unacknowledged() > muxWindow || f.sendWindow > f.window(guestSide) || (server.streams[id] == nil) != a.closed ||
					isClosed(a.stream.Context().Done()) != (a.ended || a.closed) {
					r.Fatalf("stream %d holds %d, has room for %d, and its context says %v",
						id, f.unacknowledged(), f.sendWindow, a.stream.Context().Err())
				}
			}
			if len(server.streams) > len(accounts) {
				r.Fatal("the guest made a stream")
			}
		}
	})
}

// narrowLinks are joined by sockets that take only part of a large record at once.
func narrowLinks(t *testing.T) (server, guest *Link) {
	t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	must(t, err)
	keys := derive(random(keySize), nil, nil)
	end := func(s side) *Link {
		file := os.NewFile(uintptr(fds[s]), "socket")
		conn, err := net.FileConn(file)
		must(t, err)
		l, err := start(conn, s, keys, Hello{})
		must(t, errors.Join(err, syscall.SetsockoptInt(fds[s], syscall.SOL_SOCKET, syscall.SO_SNDBUF, 16<<10), file.Close()))
		t.Cleanup(func() { _ = l.Close() })
		return l
	}
	return end(serverSide), end(guestSide)
}

// Writes that the socket takes at once, in part, or not at all come out the same. A stream that is
// given up midway holds up neither its peer nor the others.
func TestStreamsArriveWholeOverANarrowSocket(t *testing.T) {
	noise := random(5 * muxWindow)
	server, guest := narrowLinks(t)
	rapid.Check(t, func(r *rapid.T) {
		var all sync.WaitGroup
		defer all.Wait()
		failures := make(chan error, 8)
		for n, writes := range rapid.SliceOfN(rapid.SliceOfN(sizes, 0, 4), 1, cap(failures)/2).Draw(r, "writes") {
			abandon, fromGuest := rapid.Bool().Draw(r, "abandon"), rapid.Bool().Draw(r, "from the guest")
			from, err := server.Open(Watch{})
			must(t, err)
			to, err := guest.Accept()
			must(t, err)
			_, err = to.Next()
			deadline := time.Now().Add(keepAliveInterval)
			must(t, errors.Join(err, from.SetDeadline(deadline), to.SetDeadline(deadline)))
			if fromGuest {
				from, to = to, from
			}
			total := 0
			for _, size := range writes {
				total += size
			}
			all.Go(func() {
				defer from.Close()
				var err error
				at := n
				for _, size := range writes {
					err = errors.Join(err, from.SendData(protocol.StreamData, noise[at:at+size]))
					at += size
				}
				failures <- errors.Join(err, from.Send(Done{}))
			})
			all.Go(func() {
				defer to.Close()
				want, reader := noise[n:n+total], io.Reader(NewPipe(to))
				if abandon {
					want, reader = want[:total/3], io.LimitReader(reader, int64(total/3))
				}
				got, err := io.ReadAll(reader)
				if err == nil && !bytes.Equal(got, want) {
					err = errors.New("other bytes arrived than were sent")
				}
				failures <- err
			})
		}
		all.Wait()
		for len(failures) > 0 {
			if err := <-failures; err != nil {
				r.Fatal(err)
			}
		}
		for _, l := range []*Link{server, guest} {
			l.mu.Lock()
			left := len(l.streams)
			l.mu.Unlock()
			if left > 0 {
				r.Fatalf("%d closed streams are kept", left)
			}
		}
	})
}

func TestClosingAFullStreamFreesItsSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, guest := opened(t)
		sent := make(chan error, 1)
		go func() { sent <- server.SendData(protocol.StreamData, make([]byte, 2*muxWindow)) }()
		synctest.Wait() // The window is full.
		must(t, guest.Close())
		must(t, receive(t, sent, "the send"))
	})
}
