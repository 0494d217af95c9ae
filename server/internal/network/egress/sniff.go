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

// maxAhead bounds what is read of a connection before it is allowed.
const maxAhead = 128 << 10

var errTooFarAhead = errors.New("the program has sent too much to look at")

// inbound is a program's connection, whose first bytes can be looked at and then still be read.
type inbound struct {
	net.Conn
	ahead []byte
}

func (in *inbound) Read(p []byte) (int, error) {
	if len(in.ahead) == 0 {
		return in.Conn.Read(p)
	}
	n := copy(p, in.ahead)
	if in.ahead = in.ahead[n:]; len(in.ahead) == 0 {
		in.ahead = nil
	}
	return n, nil
}

// more waits for more bytes, and keeps them.
func (in *inbound) more() error {
	if len(in.ahead) >= maxAhead {
		return errTooFarAhead
	}
	in.ahead = slices.Grow(in.ahead, 4<<10)
	n, err := in.Conn.Read(in.ahead[len(in.ahead):cap(in.ahead)])
	in.ahead = in.ahead[:len(in.ahead)+n]
	return err
}

// watch calls gone if the program hangs up before stop is called.
func (in *inbound) watch(gone func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := in.more()
		for err == nil {
			err = in.more()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, errTooFarAhead) {
			gone()
		}
	}()
	return func() {
		_ = in.SetReadDeadline(time.Now())
		<-done
		_ = in.SetReadDeadline(time.Time{})
	}
}

// speech is the protocol that a program speaks.
type speech int

const (
	unknown speech = iota
	speaksTLS
	speaksHTTP
	speaksSSH
)

// requestStart is how a request line begins, as far as the first maxStart bytes show.
var requestStart = regexp.MustCompile(`^\s*([!-~]+([ \t].*)?)?$`)

const (
	// tlsHandshake is the first byte of one.
	tlsHandshake = 0x16
	maxStart     = 64
	httpVersion  = " HTTP/"
)

// firstLine returns as much of it as there is, without the empty lines before it.
func firstLine(data []byte) (line []byte, whole bool) {
	line, _, whole = bytes.Cut(bytes.TrimLeft(data, "\r\n"), []byte("\n"))
	return line, whole
}

// undecided reports whether more bytes could still make a request line of those so far.
func (in *inbound) undecided() bool {
	_, whole := firstLine(in.ahead)
	return !whole && requestStart.Match(in.ahead[:min(len(in.ahead), maxStart)])
}

var errLateRequest = errors.New("an HTTP request came too slowly to be checked")

// noRequest passes on a connection that was undecided, unless it turns out to be HTTP.
type noRequest struct {
	io.Reader
	// tail is the end of the first line so far.
	tail    []byte
	settled bool
}

func (r *noRequest) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if !r.settled {
		var line []byte
		if line, r.settled = firstLine(append(r.tail, p[:n]...)); bytes.Contains(line, []byte(httpVersion)) {
			return 0, errLateRequest
		}
		r.tail = line[max(len(line)-len(httpVersion), 0):]
	}
	return n, err
}

// sniff reads as much as it takes to tell the protocol, and the server name of TLS.
func (in *inbound) sniff() (_ speech, serverName string) {
	switch {
	case len(in.ahead) == 0:
	case in.ahead[0] == tlsHandshake:
		var hello *tls.ClientHelloInfo
		_ = tls.Server(&lookahead{inbound: in}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = info
			return nil, io.EOF
		}}).Handshake()
		if hello != nil {
			return speaksTLS, hello.ServerName
		}
	default:
		for in.undecided() && in.more() == nil {
		}
		if line, _ := firstLine(in.ahead); bytes.Contains(line, []byte(httpVersion)) && requestStart.Match(line[:min(len(line), maxStart)]) {
			return speaksHTTP, ""
		} else if bytes.HasPrefix(in.ahead, []byte("SSH-")) {
			return speaksSSH, ""
		}
	}
	return unknown, ""
}

// lookahead reads an inbound without using it up, and writes nowhere.
type lookahead struct {
	*inbound
	at int
}

func (l *lookahead) Read(p []byte) (int, error) {
	for l.at == len(l.ahead) {
		if err := l.more(); err != nil {
			return 0, err
		}
	}
	n := copy(p, l.ahead[l.at:])
	l.at += n
	return n, nil
}

func (*lookahead) Write(p []byte) (int, error) { return len(p), nil }
