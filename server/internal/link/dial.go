package link

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// CapDial is the capability behind the requests in this file.
const CapDial = "dial"

// MaxDials bounds the connections into one sandbox. It leaves most of a link's
// streams to terminals and files.
const MaxDials = 256

// Dial asks for a TCP connection to the sandbox's own loopback; no other host
// can be named. The answer is Done, after which the stream is a Pipe, or a
// protocol.Error, whose code is not_found if nothing listens.
type Dial struct {
	Port uint16 `json:"port"`
}

func (Dial) Type() string { return "dial" }

func (Dial) route() (string, *Streamed) { return CapDial, nil }

// Pipe is a stream as a net.Conn. Each way ends with Done, so a stream
// that breaks is never taken for one that ended. One goroutine may read while
// another writes.
type Pipe struct {
	stream *Stream
	unread []byte
	err    error
}

// NewPipe takes over the reading of a stream.
func NewPipe(stream *Stream) *Pipe { return &Pipe{stream: stream} }

func (p *Pipe) Read(b []byte) (int, error) {
	if len(p.unread) == 0 && p.err == nil {
		p.unread, p.err = p.next()
	}
	if errors.Is(p.err, os.ErrDeadlineExceeded) {
		p.err = nil
		return 0, os.ErrDeadlineExceeded
	}
	if len(p.unread) == 0 {
		return 0, p.err
	}
	n := copy(b, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *Pipe) next() ([]byte, error) {
	frame, err := p.stream.Next()
	switch {
	case errors.Is(err, io.EOF):
		return nil, io.ErrUnexpectedEOF
	case err != nil || frame.Control == nil:
		return frame.Data, err
	}
	if _, err := protocol.Decode([]protocol.Message{Done{}}, frame.Control); err != nil {
		return nil, errors.New("a connection over the link carried a message")
	}
	return nil, io.EOF
}

func (p *Pipe) Write(b []byte) (int, error) {
	if err := p.stream.SendData(protocol.StreamData, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// WriteTo implements io.WriterTo, and needs no buffer.
func (p *Pipe) WriteTo(w io.Writer) (total int64, err error) {
	for err == nil {
		if len(p.unread) == 0 && p.err == nil {
			p.unread, p.err = p.next()
		}
		if len(p.unread) == 0 {
			if _, err = p.Read(nil); errors.Is(err, io.EOF) {
				return total, nil
			}
			break
		}
		var n int
		n, err = w.Write(p.unread)
		p.unread, total = p.unread[n:], total+int64(n)
	}
	return total, err
}

// ReadFrom implements io.ReaderFrom. Its buffer stays small for as long as the traffic is.
func (p *Pipe) ReadFrom(r io.Reader) (total int64, err error) {
	for buf := make([]byte, 8<<10); err == nil; {
		var n int
		n, err = r.Read(buf)
		if _, err := p.Write(buf[:n]); err != nil {
			return total, err
		}
		if total += int64(n); n == len(buf) {
			if size := p.stream.flow.batch(); size > n {
				buf = make([]byte, size)
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return total, nil
	}
	return total, err
}

// Context ends once either end has closed the pipe, or the link has ended.
func (p *Pipe) Context() context.Context { return p.stream.Context() }

// CloseWrite gives the peer io.EOF, and leaves the other way open.
func (p *Pipe) CloseWrite() error { return p.stream.Send(Done{}) }

// Close closes the stream.
func (p *Pipe) Close() error { return p.stream.Close() }

func (*Pipe) LocalAddr() net.Addr                  { return &net.UnixAddr{Net: "link"} }
func (*Pipe) RemoteAddr() net.Addr                 { return &net.UnixAddr{Net: "link"} }
func (p *Pipe) SetDeadline(t time.Time) error      { return p.stream.SetDeadline(t) }
func (p *Pipe) SetReadDeadline(t time.Time) error  { return p.stream.flow.setDeadlines(&t, nil) }
func (p *Pipe) SetWriteDeadline(t time.Time) error { return p.stream.flow.setDeadlines(nil, &t) }
