package egress

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// singleConnListener is a listener that yields one connection. Its next Accept fails once that connection is
// closed.
type singleConnListener struct {
	conn     *servedConn
	accepted bool
}

func (s *singleConnListener) Accept() (net.Conn, error) {
	if s.accepted {
		<-s.conn.done
		return nil, net.ErrClosed
	}
	s.accepted = true
	return s.conn, nil
}

func (*singleConnListener) Close() error     { return nil }
func (s *singleConnListener) Addr() net.Addr { return s.conn.LocalAddr() }

// servedConn is the connection as http.Server sees it. Close leaves the underlying connection open for
// connection.finish.
type servedConn struct {
	net.Conn
	done    chan struct{}
	closing sync.Once

	reading sync.Mutex
	stopped atomic.Bool
}

func (s *servedConn) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.stopped.Load() {
		return 0, io.EOF
	}
	return s.Conn.Read(p)
}

// stopReading interrupts any read in progress and waits for it. Later reads return io.EOF.
func (s *servedConn) stopReading() {
	if !s.stopped.Swap(true) {
		_ = s.SetReadDeadline(time.Now())
	}
	s.reading.Lock()
	defer s.reading.Unlock()
}

// Close stops any reader that an upgrade or an upload has left, so that connection.finish is the only reader.
func (s *servedConn) Close() error {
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
