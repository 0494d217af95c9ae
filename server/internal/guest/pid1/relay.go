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

// Relay copies between standard input and output and the guest's relay socket, until either side closes.
func Relay() error {
	if err := forbidTracing(); err != nil {
		return err
	}
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	runtime.GOMAXPROCS(2)
	reserveThreads(5)
	conn, err := dialGuest()
	if err != nil {
		return fmt.Errorf("connecting to the guest's relay socket: %w", err)
	}
	ended := make(chan error, 2)
	go func() { ended <- copyWithoutSplice(conn, os.Stdin) }()
	go func() { ended <- copyWithoutSplice(os.Stdout, conn) }()
	return <-ended
}

// copyWithoutSplice hides the types of both ends from io.Copy, which would otherwise use splice(2).
// A blocked splice holds its pipe's lock, and so stalls the engine at the other end.
func copyWithoutSplice(to io.Writer, from io.Reader) error {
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
