package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/carrel-dev/carrel/server/protocol"
)

// OpenTerminal starts a shell. The request's ID is filled in.
func (c *Conn) OpenTerminal(ctx context.Context, req protocol.OpenTerminal) (protocol.Terminal, error) {
	answer, err := c.request(ctx, func(id int) protocol.Message {
		req.ID = id
		return req
	})
	opened, ok := answer.(*protocol.TerminalOpened)
	if !ok {
		return protocol.Terminal{}, cmp.Or(err, errors.New("the server did not open a terminal"))
	}
	return opened.Terminal, nil
}

// RenameTerminal changes a terminal's name.
func (c *Conn) RenameTerminal(ctx context.Context, terminal, name string) error {
	_, err := c.request(ctx, func(id int) protocol.Message {
		return protocol.RenameTerminal{ID: id, Terminal: terminal, Name: name}
	})
	return err
}

// CloseTerminal hangs up on a terminal's processes.
func (c *Conn) CloseTerminal(ctx context.Context, terminal string) error {
	_, err := c.request(ctx, func(id int) protocol.Message { return protocol.CloseTerminal{ID: id, Terminal: terminal} })
	return err
}

// resetSequence is RIS, the escape sequence that fully resets a terminal.
const resetSequence = "\x1bc"

// Terminal is one view of a terminal. One goroutine may read while others write.
type Terminal struct {
	ch       *channel
	attached protocol.Attached
	unread   []byte // Only the reading goroutine uses it.

	mu         sync.Mutex
	cols, rows int
	// restore counts the unread bytes of a screen restore. offset is the terminal's output offset once they have
	// been read.
	offset, restore int64
	exitCode        int
}

// Attach views a terminal. The request's Channel is filled in, and the context
// bounds only the attaching.
func (c *Conn) Attach(ctx context.Context, req protocol.Attach) (*Terminal, error) {
	ch, err := c.newChannel()
	if err != nil {
		return nil, err
	}
	req.Channel = ch.number
	if err := ch.open(req); err != nil {
		return nil, err
	}
	first, err := ch.next(ctx)
	switch m := first.message.(type) {
	case *protocol.Attached:
		t := &Terminal{ch: ch, attached: *m}
		t.begin(m)
		return t, nil
	case *protocol.ChannelClosed:
		return nil, cmp.Or(closeError(m), io.EOF)
	}
	return nil, errors.Join(cmp.Or(err, errors.New("the server did not attach")), ch.close())
}

// Attached returns the server's answer to Attach.
func (t *Terminal) Attached() protocol.Attached { return t.attached }

func (t *Terminal) begin(m *protocol.Attached) {
	t.cols, t.rows, t.offset, t.restore = m.Cols, m.Rows, m.Offset-m.Backlog, 0
	if m.Reset {
		t.unread, t.offset, t.restore = []byte(resetSequence), m.Offset, int64(len(resetSequence))+m.Backlog
	}
}

// Read returns the terminal's output, and io.EOF once its shell has ended. A
// restored screen comes as a full reset followed by the bytes that redraw it.
// The fastest viewer sets the program's pace, and misses no output while it keeps reading.
func (t *Terminal) Read(p []byte) (int, error) {
	for len(t.unread) == 0 {
		e, err := t.ch.next(context.Background())
		if err == nil {
			err = t.apply(e)
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	t.mu.Lock()
	defer t.mu.Unlock()
	restored := min(t.restore, int64(n))
	t.restore -= restored
	t.offset += int64(n) - restored
	return n, nil
}

func (t *Terminal) apply(e event) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch m := e.message.(type) {
	case *protocol.Attached:
		t.begin(m)
	case *protocol.Resized:
		t.cols, t.rows = m.Cols, m.Rows
	case *protocol.ChannelClosed:
		t.exitCode = m.ExitCode
		return cmp.Or(closeError(m), io.EOF)
	default:
		t.unread = e.frame.Payload
	}
	return nil
}

// Write types into the terminal. It waits for a program that is slow to read.
func (t *Terminal) Write(p []byte) (int, error) { return t.ch.Write(p) }

// Resize asks for a new size, for every viewer.
func (t *Terminal) Resize(cols, rows int) error {
	return t.ch.send(protocol.Resize{Channel: t.ch.number, Cols: cols, Rows: rows})
}

// Size returns the size that the output read so far was drawn at.
func (t *Terminal) Size() (cols, rows int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cols, t.rows
}

// Offset returns the protocol.Attach.Offset that resumes after what has been read. It is nil in the middle of a
// screen restore.
func (t *Terminal) Offset() *int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.restore > 0 {
		return nil
	}
	return new(t.offset)
}

// ExitCode returns the shell's status, once Read has returned io.EOF.
func (t *Terminal) ExitCode() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.exitCode
}

// Close ends this view. The terminal keeps running.
func (t *Terminal) Close() error { return t.ch.close() }
