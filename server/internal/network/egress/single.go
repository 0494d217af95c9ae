package egress

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// single is a listener with one connection, which ends when that is closed.
type single struct {
	conn  *served
	given bool
}

func (s *single) Accept() (net.Conn, error) {
	if s.given {
		<-s.conn.done
		return nil, net.ErrClosed
	}
	s.given = true
	return s.conn, nil
}

func (*single) Close() error     { return nil }
func (s *single) Addr() net.Addr { return s.conn.LocalAddr() }

// served leaves the closing to connection.finish.
type served struct {
	net.Conn
	done    chan struct{}
	closing sync.Once

	reading sync.Mutex
	stopped atomic.Bool
}

func (s *served) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.stopped.Load() {
		return 0, io.EOF
	}
	return s.Conn.Read(p)
}

// stopReading returns once any read has ended. No later one reaches the connection.
func (s *served) stopReading() {
	if !s.stopped.Swap(true) {
		_ = s.SetReadDeadline(time.Now())
	}
	s.reading.Lock()
	defer s.reading.Unlock()
}

// Close makes finish the only reader, where an upgrade or an upload has left another.
func (s *served) Close() error {
	s.closing.Do(func() {
		s.stopReading()
		if secured, ok := s.Conn.(*tls.Conn); ok {
			_ = secured.CloseWrite()
			_ = secured.SetWriteDeadline(time.Time{})
		}
		close(s.done)
	})
	return nil
}
