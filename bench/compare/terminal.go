package main

import (
	"bufio"
	"bytes"
	"context"
	"io"

	"github.com/carrel-dev/carrel/bench/testserver"
	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	termCols, termRows = 120, 40
	readSize           = 64 << 10
	prompt             = "$ "
)

// terminal is the one client of every side's shell.
type terminal struct {
	t      *measurement
	input  io.Writer
	output *bufio.Reader
}

// newTerminal waits for a shell's first prompt.
func newTerminal(t *measurement, stream io.ReadWriteCloser) *terminal {
	context.AfterFunc(t.ctx, func() { _ = stream.Close() })
	term := &terminal{t, stream, bufio.NewReaderSize(stream, readSize)}
	term.await(prompt)
	return term
}

// carrelTerminal opens a terminal as the IDE does.
func carrelTerminal(t *measurement, conn *client.Conn) *terminal {
	opened := testserver.Must(conn.OpenTerminal(t.ctx, protocol.OpenTerminal{Cols: termCols, Rows: termRows}))(t)
	return newTerminal(t, testserver.Must(conn.Attach(t.ctx, protocol.Attach{Terminal: opened.ID}))(t))
}

func (term *terminal) send(text string) { testserver.Must(io.WriteString(term.input, text))(term.t) }

// await reads to the end of some text, and no further.
func (term *terminal) await(text string) {
	var seen []byte
	for !bytes.HasSuffix(seen, []byte(text)) {
		next, err := term.output.ReadByte()
		if err != nil {
			term.t.Fatalf("the terminal ended before %q, after %q: %v", text, seen, err)
		}
		seen = append(seen, next)
	}
}

// expect reads just these bytes.
func (term *terminal) expect(want []byte) {
	for len(want) > 0 {
		testserver.Must(term.output.Peek(1))(term.t)
		got, _ := term.output.Peek(min(len(want), term.output.Buffered()))
		if !bytes.HasPrefix(want, got) {
			term.t.Fatalf("with %d bytes to come, the terminal gave %.200q, not %.200q", len(want), got, want)
		}
		want = want[len(got):]
		_, _ = term.output.Discard(len(got))
	}
}

// exit ends the shell, and waits until the other side has noticed.
func (term *terminal) exit() {
	term.send("exit\r")
	_, _ = io.Copy(io.Discard, term.output)
}
