//go:build linux

package pid1

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// relayTimeout is how long a relay waits for the guest to start listening.
const relayTimeout = 5 * time.Second

// Relay joins standard input and output to the guest, until either side ends.
func Relay() error {
	if err := forbidTracing(); err != nil {
		return err
	}
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	runtime.GOMAXPROCS(2)
	reserveThreads(5)
	conn, err := dialGuest()
	if err != nil {
		return fmt.Errorf("the guest takes no relay: %w", err)
	}
	ended := make(chan error, 2)
	go func() { ended <- pump(conn, os.Stdin) }()
	go func() { ended <- pump(os.Stdout, conn) }()
	return <-ended
}

// pump hides both ends' types from io.Copy, which would try to splice: a splice
// that waits holds its pipe's lock, and stalls the engine's end.
func pump(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 128<<10))
	return err
}

func dialGuest() (*net.UnixConn, error) {
	deadline := time.Now().Add(relayTimeout)
	for {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: relaySocket, Net: "unix"})
		if err == nil || time.Now().After(deadline) {
			return conn, err
		}
		time.Sleep(2 * time.Millisecond)
	}
}
