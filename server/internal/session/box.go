package session

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Any process in a sandbox can dial its link socket. These bound what that
// costs the server.
const (
	maxHandshakes  = 16
	dialsPerSecond = 100
)

// box is the server's hold on one sandbox.
type box struct {
	// Immutable.
	id, container, socket string
	memory                int64
	adopted               bool
	session               *Session
	ctx                   context.Context // Ends when the server lets go.
	cancel                context.CancelFunc
	// proven carries links whose guest has dialled in and proved itself.
	proven chan *link.Link

	// oomKills and pidRefusals are the counts that the user has been told of.
	oomKills, pidRefusals atomic.Int64
	// frozen says that the container is paused. Until an adopted one has linked or
	// been inspected, that is unknown.
	frozen, unknown atomic.Bool
	// unsure says that the last try to pause or resume it failed, perhaps after it took effect.
	unsure atomic.Bool
	// held is the guest's last word on the size of deleted files that are open.
	held atomic.Int64
	// pause is why the session is shown as paused. The session's mu guards it, and the next two.
	pause *protocol.Notice
	agent *protocol.Agent
	// reported says that this server has had a report from the guest.
	reported bool

	mu     sync.Mutex
	record store.Sandbox
	// failure is why the last try at a link failed, until one succeeds.
	failure error
}

func (s *Session) newBox(record store.Sandbox) *box {
	b := &box{
		id: record.ID, container: record.Container, socket: record.LinkSocket, memory: record.Memory,
		session: s, proven: make(chan *link.Link), record: record,
	}
	b.oomKills.Store(record.OOMKills)
	b.pidRefusals.Store(record.PIDRefusals)
	b.ctx, b.cancel = context.WithCancel(s.sup.ctx)
	return b
}

// close ends the box's link and listener. Its record is not written again.
func (b *box) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cancel()
}

// change edits the box's record and stores it. A failed edit is not kept.
func (b *box) change(edit func(*store.Sandbox) error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	record := b.record
	err := edit(&record)
	if err == nil {
		err = b.session.sup.Store.SaveSandbox(b.ctx, record)
	}
	if err == nil {
		b.record = record
	}
	return err
}

func (b *box) stored() store.Sandbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.record
}

func (b *box) saveCounters() error {
	kills, refusals := b.oomKills.Load(), b.pidRefusals.Load()
	if stored := b.stored(); stored.OOMKills == kills && stored.PIDRefusals == refusals {
		return nil
	}
	return b.change(func(record *store.Sandbox) error {
		record.OOMKills, record.PIDRefusals = kills, refusals
		return nil
	})
}

// tried keeps the outcome of a try at a link, and logs the first of a run of failures.
func (b *box) tried(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil && b.failure == nil && b.ctx.Err() == nil {
		b.session.sup.Log.Info("the link to a sandbox failed", "session", b.session.ID, "error", err)
	}
	b.failure = err
}

// trouble is the last failure of the link in brackets, or empty.
func (b *box) trouble() string {
	if b == nil {
		return ""
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure == nil {
		return ""
	}
	return fmt.Sprintf(" (%.300q)", b.failure.Error())
}

func (b *box) receipt(action, verdict, reason string) protocol.Receipt {
	return b.session.receipt(action, verdict, reason, map[string]string{"container": b.container, "project": b.session.Project.ID})
}

// handshake turns conn into a link, if the guest is at its other end. The first
// key to arrive is the guest's, because no user code runs before it has one.
func (b *box) handshake(ctx context.Context, conn net.Conn) (*link.Link, error) {
	abort := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer abort()
	l, err := link.Accept(conn, b.stored().GuestKey, func(key []byte) error {
		return b.change(func(record *store.Sandbox) error {
			if record.GuestKey != nil && subtle.ConstantTimeCompare(record.GuestKey, key) != 1 {
				return link.ErrImpostor
			}
			record.GuestKey = key
			return nil
		})
	})
	if errors.Is(err, link.ErrImpostor) {
		b.session.sup.Receipts.Fold(b.receipt("link", audit.Deny, "a process in the sandbox posed as its guest"))
	} else if ctx.Err() == nil {
		b.tried(err)
	}
	return l, err
}

// listen takes the guest's dials, on the socket link, until the box closes.
func (b *box) listen() error {
	if b.socket == "" {
		return nil
	}
	// The sandbox's uid is not the server's. The folder above keeps the
	// host's other users out.
	listener, err := unixsock.Listen(b.socket, 0o666)
	if err != nil {
		return err
	}
	context.AfterFunc(b.ctx, func() { _ = listener.Close() })
	b.session.sup.spawn(func() { b.accept(listener) })
	return nil
}

func (b *box) accept(listener net.Listener) {
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	// The oldest handshake makes way for the newest, so that idle
	// connections cannot keep the guest out.
	var evict [maxHandshakes]context.CancelFunc
	pace := rate.NewLimiter(dialsPerSecond, maxHandshakes/2)
	for n := 0; pace.Wait(b.ctx) == nil; n = (n + 1) % maxHandshakes {
		conn, err := listener.Accept()
		if err != nil {
			continue
		}
		if evict[n] != nil {
			evict[n]()
		}
		var ctx context.Context
		ctx, evict[n] = context.WithCancel(b.ctx)
		handshakes.Go(func() {
			l, err := b.handshake(ctx, conn)
			if err != nil {
				return
			}
			select {
			case b.proven <- l:
			case <-ctx.Done():
				_ = l.Close()
			}
		})
	}
}

// deathError says why a sandbox ended, in words that follow "because".
type deathError struct{ cause string }

func (e deathError) Error() string { return e.cause }

// connect returns the next link to the guest, or a deathError. While the
// engine is out of reach it keeps trying.
func (b *box) connect(ctx context.Context) (*link.Link, error) {
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		if b.socket == "" && !b.frozen.Load() {
			if l, err := b.relay(ctx); err == nil {
				return l, nil
			}
		}
		select {
		case l := <-b.proven:
			return l, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(delay):
		}
		if cause := b.causeOfDeath(ctx); cause != "" {
			return nil, deathError{cause}
		}
	}
}

func (b *box) relay(ctx context.Context) (*link.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	conn, err := b.session.sup.Runtime.Relay(ctx, b.container)
	if err != nil {
		b.tried(err)
		return nil, err
	}
	return b.handshake(ctx, conn)
}

// causeOfDeath is empty unless the engine says that the container has ended.
func (b *box) causeOfDeath(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	state, err := b.session.sup.Runtime.Inspect(ctx, b.container)
	if err == nil && b.unknown.Swap(false) && state.Paused {
		b.frozen.Store(true)
	}
	switch {
	case errors.Is(err, sandbox.ErrGone):
		return "its container was removed from outside Carrel"
	case err != nil || state.Running:
		return ""
	case state.OOMKilled:
		return fmt.Sprintf("its guest was killed after the sandbox ran out of its %d MiB of memory", b.memory>>20)
	case state.ExitCode == 137 || state.ExitCode == 255:
		return fmt.Sprintf("its container was killed from outside, or the engine or host restarted (exit code %d)", state.ExitCode)
	case state.ExitCode == 2 && b.socket == "":
		return fmt.Sprintf("its guest or its runtime crashed (exit code 2), as gVisor does at the limit of %d processes and threads (sandbox.pids)", b.session.sup.Sandbox.PIDs)
	}
	return fmt.Sprintf("its guest ended with exit code %d", state.ExitCode)
}
