//go:build linux

package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Redialling is eager at first, when a server is likely to be starting.
	firstRetry = 5 * time.Millisecond
	eagerRetry = 250 * time.Millisecond
	eagerTime  = 10 * time.Second
	lateRetry  = time.Second

	// maxUnproven bounds the handshakes in progress in each queue.
	maxUnproven = 8
)

// Dial keeps a link to the server's socket at path, until the guest is closed.
func (g *Guest) Dial(path string) {
	pause, lostAt := firstRetry, time.Now()
	for !g.isClosed() {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
		if err == nil && g.Serve(conn) == nil {
			pause, lostAt = firstRetry, time.Now()
		}
		time.Sleep(pause)
		if pause = min(2*pause, eagerRetry); time.Since(lostAt) > eagerTime {
			pause = lateRetry
		}
	}
}

func (g *Guest) isClosed() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.closed
}

// Listen takes links from relays until the listener is closed. Anything in the
// sandbox can connect too, so processes that the engine started wait in a queue
// of their own, which the others cannot crowd.
func (g *Guest) Listen(listener *net.UnixListener) {
	var relays, others handshakeQueue
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(eagerRetry)
			continue
		}
		waiting := &others
		if startedOutside(conn) {
			waiting = &relays
		}
		leave := waiting.enter(conn)
		go func() {
			l, err := g.handshake(conn)
			leave()
			if err == nil {
				_ = g.serve(l)
			}
		}()
	}
}

// handshakeQueue holds connections that have not proved themselves.
type handshakeQueue struct {
	mu      sync.Mutex
	pending []*pendingConn // oldest first
}

type pendingConn struct {
	conn net.Conn
	left chan struct{}
}

// enter adds a connection. If the queue is full, it first ends the oldest handshake.
func (l *handshakeQueue) enter(conn net.Conn) (leave func()) {
	v := &pendingConn{conn: conn, left: make(chan struct{})}
	l.mu.Lock()
	l.pending = append(l.pending, v)
	oldest, full := l.pending[0], len(l.pending) > maxUnproven
	if full {
		_ = oldest.conn.Close()
	}
	l.mu.Unlock()
	if full {
		<-oldest.left
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pending = slices.DeleteFunc(l.pending, func(other *pendingConn) bool { return other == v })
		close(v.left)
	}
}

// startedOutside reports whether the peer's parent is outside the sandbox. It
// decides who waits where, and proves nothing.
func startedOutside(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var peer *unix.Ucred
	if raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}) != nil || err != nil {
		return false
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", peer.Pid))
	return err == nil && strings.Contains(string(status), "\nPPid:\t0\n")
}
