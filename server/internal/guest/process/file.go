//go:build linux

package process

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// drainTime is how long Output keeps reading after a process has exited, for the
// sake of its children.
const drainTime = 100 * time.Millisecond

// pipeCalls is a semaphore for system calls on pipes. A child that splices into a pipe holds the pipe's
// lock while it waits, so even a non-blocking call on a pipe can block. Pipes therefore cannot use raw
// system calls: a blocked raw call would stop the whole guest at the next garbage collection.
var pipeCalls = make(chan struct{}, 4)

// File is the guest's end of a pipe or terminal. It waits in the network poller.
// On a terminal it makes raw system calls, because the runtime starts another
// thread whenever an ordinary system call is slow to return.
type File struct {
	file *os.File
	conn syscall.RawConn
	pipe bool
}

// NewFile takes ownership of fd. If it fails, it closes fd.
func NewFile(fd int) (*File, error) {
	var stat unix.Stat_t
	if err := errors.Join(unix.Fstat(fd, &stat), unix.SetNonblock(fd, true)); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	file := os.NewFile(uintptr(fd), "child")
	conn, err := file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{file: file, conn: conn, pipe: stat.Mode&unix.S_IFMT == unix.S_IFIFO}, nil
}

// Close interrupts any read or write.
func (f *File) Close() error { return f.file.Close() }

// Control calls use with the descriptor, which stays open meanwhile.
func (f *File) Control(use func(fd int) error) error {
	var useErr error
	err := f.conn.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

func (f *File) transfer(call, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		var n uintptr
		var errno syscall.Errno
		if f.pipe {
			pipeCalls <- struct{}{}
			n, _, errno = unix.Syscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
			<-pipeCalls
		} else {
			n, _, errno = unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		}
		switch errno {
		case 0:
			return int(n), 0
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

// Read returns io.EOF once no process holds the other end.
func (f *File) Read(p []byte) (int, error) {
	var n int
	err := f.conn.Read(func(fd uintptr) bool {
		var errno syscall.Errno
		n, errno = f.transfer(unix.SYS_READ, fd, p)
		return errno != unix.EAGAIN
	})
	if err == nil && n == 0 {
		err = io.EOF
	}
	return n, err
}

// Write blocks until all of p is written.
func (f *File) Write(p []byte) (int, error) {
	var written int
	var errno syscall.Errno
	err := f.conn.Write(func(fd uintptr) bool {
		for errno = 0; errno == 0 && written < len(p); {
			var n int
			n, errno = f.transfer(unix.SYS_WRITE, fd, p[written:])
			written += n
		}
		return errno != unix.EAGAIN
	})
	if err == nil && errno != 0 {
		err = errno
	}
	return written, err
}

// Output calls emit with everything that the process p writes to f. emit may block, and must not
// retain its argument. Output returns once p has exited and its output is read, even if a child
// of p still holds f open. capacity is the most that the kernel buffers for f.
func (f *File) Output(p *Process, capacity int, emit func([]byte)) {
	armed := make(chan struct{})
	go func() {
		defer close(armed)
		<-p.done
		_ = f.file.SetReadDeadline(time.Now().Add(drainTime))
	}()
	buf := make([]byte, 32<<10)
	for {
		n, err := f.Read(buf)
		if err != nil {
			break
		}
		emit(buf[:n])
	}
	<-armed
	_ = f.file.SetReadDeadline(time.Time{})
	// If emit was slow, the deadline may have passed with the last of p's output unread.
	for left := capacity; left > 0; {
		n := 0
		_ = f.conn.Control(func(fd uintptr) { n, _ = f.transfer(unix.SYS_READ, fd, buf) })
		if n == 0 {
			return
		}
		emit(buf[:n])
		left -= n
	}
}
