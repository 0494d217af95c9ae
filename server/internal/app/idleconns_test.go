package app

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"
)

func TestTheLongestWaitingConnectionMakesWayAndABusyOneDoesNot(t *testing.T) {
	entered, finish := make(chan struct{}, 2), make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if entered <- struct{}{}; r.URL.Path == "/long" {
			select {
			case <-finish:
			case <-t.Context().Done():
			}
		}
	}))
	limitIdleConns(server.Config, 1)
	server.Start()
	t.Cleanup(server.Close)
	dial := func(text string) net.Conn {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		conn.SetDeadline(time.Now().Add(time.Minute))
		_, _ = io.WriteString(conn, text)
		return conn
	}
	busy := dial("GET /long HTTP/1.1\r\nHost: a\r\n\r\n")
	<-entered
	noHeader := dial("GET / HTTP/1.1\r\n")
	noBody := dial("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n")
	<-entered
	second, last := dial(""), dial("")
	wasClosed := make(chan error, 4)
	for _, conn := range []net.Conn{noHeader, noBody, second, last} {
		go func() {
			_, err := io.Copy(io.Discard, conn)
			wasClosed <- err
		}()
	}
	for range 3 {
		if errors.Is(<-wasClosed, os.ErrDeadlineExceeded) {
			t.Fatal("more than one connection was left waiting")
		}
	}
	close(finish)
	if status, err := bufio.NewReader(busy).ReadString('\n'); status != "HTTP/1.1 200 OK\r\n" {
		t.Errorf("the busy connection got %q, %v", status, err)
	}
}
