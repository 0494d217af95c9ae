// Package unixsock listens on and dials Unix sockets whose paths may be longer
// than the hundred or so bytes that the kernel takes.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
)

// maxPath is the shortest limit among the systems that Carrel runs on.
const maxPath = 103

// oPath is Linux's O_PATH, which needs no permission to read the folder.
const oPath = 0x200000

// Listen replaces any socket at path with a new one of the given mode. The
// caller must own the folder. Closing the listener leaves the file.
func Listen(path string, mode fs.FileMode) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := viaShortPath(path, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return viaShortPath(path, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
}

// viaShortPath calls use with path or, if path is too long, with an equivalent path through /proc/self/fd.
func viaShortPath[T any](path string, use func(string) (T, error)) (T, error) {
	var none T
	if len(path) <= maxPath {
		return use(path)
	}
	if runtime.GOOS != "linux" {
		return none, fmt.Errorf("the socket path %s is over %d bytes: choose a shorter data folder", path, maxPath)
	}
	dir, err := os.OpenFile(filepath.Dir(path), oPath, 0)
	if err != nil {
		return none, err
	}
	defer dir.Close()
	result, err := use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
	if err != nil {
		return none, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}
