package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"time"
)

// maxPeek is the most that is read from a connection before it is allowed.
const maxPeek = 128 << 10

var errPeekLimit = errors.New("the program has sent too much to look at")

// peekConn is a program's connection. Its first bytes can be inspected and are still returned by Read.
type peekConn struct {
	net.Conn
	peeked []byte
}

func (in *peekConn) Read(p []byte) (int, error) {
	if len(in.peeked) == 0 {
		return in.Conn.Read(p)
	}
	n := copy(p, in.peeked)
	in.peeked = in.peeked[n:]
	if len(in.peeked) == 0 {
		in.peeked = nil
	}
	return n, nil
}

// peekMore waits for more bytes, and appends them to in.peeked.
func (in *peekConn) peekMore() error {
	if len(in.peeked) >= maxPeek {
		return errPeekLimit
	}
	in.peeked = slices.Grow(in.peeked, 4<<10)
	n, err := in.Conn.Read(in.peeked[len(in.peeked):cap(in.peeked)])
	in.peeked = in.peeked[:len(in.peeked)+n]
	return err
}

// watch calls gone if the program hangs up before stop is called.
func (in *peekConn) watch(gone func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := in.peekMore()
		for err == nil {
			err = in.peekMore()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, errPeekLimit) {
			gone()
		}
	}()
	return func() {
		_ = in.SetReadDeadline(time.Now())
		<-done
		_ = in.SetReadDeadline(time.Time{})
	}
}

// appProtocol is the application protocol that a program uses.
type appProtocol int

const (
	protocolUnknown appProtocol = iota
	protocolTLS
	protocolHTTP
	protocolSSH
)

// requestStart matches text that can begin an HTTP request line. It is applied to the first maxStart bytes.
var requestStart = regexp.MustCompile(`^\s*([!-~]+([ \t].*)?)?$`)

const (
	// tlsHandshake is the first byte of a TLS handshake record.
	tlsHandshake = 0x16
	maxStart     = 64
	httpVersion  = " HTTP/"
)

// firstLine returns the first line that is not empty, which may be incomplete.
func firstLine(data []byte) (line []byte, whole bool) {
	line, _, whole = bytes.Cut(bytes.TrimLeft(data, "\r\n"), []byte("\n"))
	return line, whole
}

// couldBeHTTP reports whether the peeked bytes are an incomplete line that could still become a request line.
func (in *peekConn) couldBeHTTP() bool {
	_, whole := firstLine(in.peeked)
	return !whole && requestStart.Match(in.peeked[:min(len(in.peeked), maxStart)])
}

var errLateRequest = errors.New("an HTTP request came too slowly to be checked")

// lateHTTPGuard relays a connection whose first line was incomplete, and fails if that line turns out to be an
// HTTP request.
type lateHTTPGuard struct {
	io.Reader
	// tail is the end of the first line so far.
	tail    []byte
	settled bool
}

func (r *lateHTTPGuard) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if !r.settled {
		var line []byte
		line, r.settled = firstLine(append(r.tail, p[:n]...))
		if bytes.Contains(line, []byte(httpVersion)) {
			return 0, errLateRequest
		}
		r.tail = line[max(len(line)-len(httpVersion), 0):]
	}
	return n, err
}

// sniff peeks at enough bytes to identify the protocol. For TLS it also returns the server name.
func (in *peekConn) sniff() (_ appProtocol, serverName string) {
	switch {
	case len(in.peeked) == 0:
	case in.peeked[0] == tlsHandshake:
		var hello *tls.ClientHelloInfo
		_ = tls.Server(&peekReader{peekConn: in}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = info
			return nil, io.EOF
		}}).Handshake()
		if hello != nil {
			return protocolTLS, hello.ServerName
		}
	default:
		for in.couldBeHTTP() && in.peekMore() == nil {
		}
		line, _ := firstLine(in.peeked)
		if bytes.Contains(line, []byte(httpVersion)) && requestStart.Match(line[:min(len(line), maxStart)]) {
			return protocolHTTP, ""
		}
		if bytes.HasPrefix(in.peeked, []byte("SSH-")) {
			return protocolSSH, ""
		}
	}
	return protocolUnknown, ""
}

// peekReader reads a peekConn without consuming its bytes, and discards writes.
type peekReader struct {
	*peekConn
	at int
}

func (l *peekReader) Read(p []byte) (int, error) {
	for l.at == len(l.peeked) {
		if err := l.peekMore(); err != nil {
			return 0, err
		}
	}
	n := copy(p, l.peeked[l.at:])
	l.at += n
	return n, nil
}

func (*peekReader) Write(p []byte) (int, error) { return len(p), nil }
