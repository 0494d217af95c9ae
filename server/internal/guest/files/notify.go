//go:build linux

package files

import (
	"bytes"
	"encoding/binary"
	"iter"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
)

const (
	// maxNotified bounds this sandbox's share of the host's inotify watches.
	maxNotified = 4096

	notifyMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_ATTRIB |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

// notifier is the one inotify instance that all watches share. It is open only
// while some folder has a watch.
type notifier struct {
	limit int

	mu       sync.Mutex
	instance *process.File
	// listeners is keyed by watch descriptor.
	listeners map[int]map[*watched]struct{}
}

// attach makes events in f, and in no other folder, stir it. It reports whether
// that is a different watch from before. With no watch to be had, or for the
// zero folder, it is left to polling.
func (n *notifier) attach(it *watched, f folder) (moved bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	wd := 0
	if f.File != nil && n.start() {
		_ = n.instance.Control(func(fd int) (err error) {
			// This names the folder that is open, wherever its path leads now.
			if wd, err = unix.InotifyAddWatch(fd, "/proc/self/fd/"+strconv.Itoa(f.fd), notifyMask); err != nil {
				wd = 0
			}
			return nil
		})
	}
	if wd != 0 && n.listeners[wd] == nil && len(n.listeners) >= n.limit {
		n.drop(wd)
		wd = 0
	}
	if moved = wd != it.wd; moved {
		if delete(n.listeners[it.wd], it); it.wd != 0 && len(n.listeners[it.wd]) == 0 {
			n.drop(it.wd)
		}
		if it.wd = wd; wd != 0 {
			if n.listeners[wd] == nil {
				n.listeners[wd] = map[*watched]struct{}{}
			}
			n.listeners[wd][it] = struct{}{}
		}
	}
	if len(n.listeners) == 0 && n.instance != nil {
		_ = n.instance.Close()
		n.instance = nil
	}
	return moved
}

// start needs n.mu.
func (n *notifier) start() bool {
	if n.instance == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
		if err != nil {
			return false
		}
		if n.instance, err = process.NewFile(fd); err != nil {
			return false
		}
		n.listeners = map[int]map[*watched]struct{}{}
		go n.listen(n.instance)
	}
	return true
}

// drop needs n.mu.
func (n *notifier) drop(wd int) {
	delete(n.listeners, wd)
	_ = n.instance.Control(func(fd int) error {
		_, err := unix.InotifyRmWatch(fd, uint32(wd))
		return err
	})
}

// listen ends when the instance is closed.
func (n *notifier) listen(instance *process.File) {
	buf := make([]byte, 16<<10)
	for {
		size, err := instance.Read(buf)
		if err != nil {
			return
		}
		n.deliver(buf[:size])
		// In a storm the kernel merges events meanwhile, or overflows.
		time.Sleep(5 * time.Millisecond)
	}
}

func (n *notifier) deliver(buf []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	stir := func(listeners map[*watched]struct{}) {
		for it := range listeners {
			it.stir()
		}
	}
	for e := range events(buf) {
		if e.mask&unix.IN_Q_OVERFLOW != 0 {
			for _, listeners := range n.listeners {
				stir(listeners)
			}
		} else if !isTemporary(e.name) {
			stir(n.listeners[e.wd])
		}
	}
}

type event struct {
	wd   int
	mask uint32
	name string
}

func events(buf []byte) iter.Seq[event] {
	return func(yield func(event) bool) {
		for len(buf) >= unix.SizeofInotifyEvent {
			head, rest := buf[:unix.SizeofInotifyEvent], buf[unix.SizeofInotifyEvent:]
			size := min(int(binary.NativeEndian.Uint32(head[12:])), len(rest))
			name := string(bytes.TrimRight(rest[:size], "\x00"))
			if buf = rest[size:]; !yield(event{int(int32(binary.NativeEndian.Uint32(head))), binary.NativeEndian.Uint32(head[4:]), name}) {
				return
			}
		}
	}
}
