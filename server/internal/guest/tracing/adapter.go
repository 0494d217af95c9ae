//go:build linux

package tracing

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
)

// runAdapter starts a debug adapter and connects its socket to standard input and output. It returns
// once the adapter has exited, which the server's grace period for the command bounds.
func runAdapter(argv []string) error {
	dir, err := os.MkdirTemp("", "adapter")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	network, address, port := "unix", filepath.Join(dir, "socket"), ""
	if slices.ContainsFunc(argv, func(word string) bool { return strings.Contains(word, link.AdapterPort) }) {
		free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return err
		}
		network, address = "tcp", free.Addr().String()
		_, port, _ = net.SplitHostPort(address)
		_ = free.Close()
	}
	for i := range argv {
		argv[i] = strings.NewReplacer(link.AdapterSocket, address, link.AdapterPort, port).Replace(argv[i])
	}
	running, ended := context.WithCancel(context.Background())
	defer ended()
	adapter := exec.CommandContext(running, argv[0], argv[1:]...)
	adapter.Stdout, adapter.Stderr = os.Stderr, os.Stderr
	if err := adapter.Start(); err != nil {
		return err
	}
	go func() {
		_ = adapter.Wait()
		ended()
	}()
	conn, err := new(net.Dialer).DialContext(running, network, address)
	for err != nil {
		time.Sleep(5 * time.Millisecond)
		if running.Err() != nil {
			return fmt.Errorf("%s ended before it listened", argv[0])
		}
		conn, err = new(net.Dialer).DialContext(running, network, address)
	}
	_ = os.RemoveAll(dir)
	go func() {
		_, _ = io.Copy(conn, struct{ io.Reader }{os.Stdin})
		_ = conn.Close()
	}()
	_, _ = io.Copy(struct{ io.Writer }{os.Stdout}, struct{ io.Reader }{conn})
	_ = os.Stdout.Close()
	<-running.Done()
	return nil
}
