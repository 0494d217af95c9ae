package securitytests

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
)

func TestRequestsThatNeverEndKeepNoUserOut(t *testing.T) {
	t.Parallel()
	c := up(t)
	checkMemory := c.limitMemoryGrowth(400)
	start := "POST /api/sessions HTTP/1.1\r\nHost: " + c.address() + "\r\nContent-Length: 9\r\nX-Filler: " + strings.Repeat("x", 60<<10)
	conns := make([]net.Conn, shortOrLong(1000, 8000))
	for i := range conns {
		// Half never end their header, and half never send their body.
		conns[i] = c.rawDial(start + strings.Repeat("\r\n\r\n", i%2))
	}
	c.wantResponsive()
	// The server waits many seconds for the last of them.
	if longForm {
		for _, conn := range conns {
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("the server never hung up")
			}
		}
	}
	checkMemory()
}
