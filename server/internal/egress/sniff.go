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

var (
	requestStart = regexp.MustCompile(`^[\r\n]*[A-Z][A-Z-]{2,19} [/*hH]`)
	requestLine  = regexp.MustCompile(`^[\r\n]*[^\r\n]* HTTP/\d\.\d\r?\n`)
)

// sniff reads as much as it takes to tell the protocol, and the server name of TLS.
func (in *inbound) sniff() (_ speech, serverName string) {
	switch {
	case len(in.ahead) == 0:
	case in.ahead[0] == 0x16:
		var hello *tls.ClientHelloInfo
		_ = tls.Server(&lookahead{inbound: in}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = info
			return nil, io.EOF
		}}).Handshake()
		if hello != nil {
			return speaksTLS, hello.ServerName
		}
	case bytes.HasPrefix(in.ahead, []byte("SSH-")):
		return speaksSSH, ""
	case requestStart.Match(in.ahead):
		for !bytes.Contains(bytes.TrimLeft(in.ahead, "\r\n"), []byte("\n")) && in.more() == nil {
		}
		if requestLine.Match(in.ahead) {
			return speaksHTTP, ""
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
