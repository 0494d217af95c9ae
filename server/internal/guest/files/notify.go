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
	listeners map[int]map[*watchedFolder]struct{}
}

// attach subscribes target to the events of f, in place of any earlier folder. It reports whether the
// inotify watch changed. If no watch is available, or f is the zero folder, target is left to polling.
func (n *notifier) attach(target *watchedFolder, f folder) (moved bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	wd := 0
	if f.File != nil && n.start() {
		_ = n.instance.Control(func(fd int) (err error) {
			// This names the folder that is open, wherever its path leads now.
			wd, err = unix.InotifyAddWatch(fd, "/proc/self/fd/"+strconv.Itoa(f.fd), notifyMask)
			if err != nil {
				wd = 0
			}
			return nil
		})
	}
	if wd != 0 && n.listeners[wd] == nil && len(n.listeners) >= n.limit {
		n.drop(wd)
		wd = 0
	}
	moved = wd != target.wd
	if moved {
		delete(n.listeners[target.wd], target)
		if target.wd != 0 && len(n.listeners[target.wd]) == 0 {
			n.drop(target.wd)
		}
		target.wd = wd
		if wd != 0 {
			if n.listeners[wd] == nil {
				n.listeners[wd] = map[*watchedFolder]struct{}{}
			}
			n.listeners[wd][target] = struct{}{}
		}
	}
	if len(n.listeners) == 0 && n.instance != nil {
		_ = n.instance.Close()
		n.instance = nil
	}
	return moved
}

// start opens the inotify instance if need be, and reports whether it is open. The caller must hold n.mu.
func (n *notifier) start() bool {
	if n.instance == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
		if err != nil {
			return false
		}
		n.instance, err = process.NewFile(fd)
		if err != nil {
			return false
		}
		n.listeners = map[int]map[*watchedFolder]struct{}{}
		go n.listen(n.instance)
	}
	return true
}

// drop removes an inotify watch. The caller must hold n.mu.
func (n *notifier) drop(wd int) {
	delete(n.listeners, wd)
	_ = n.instance.Control(func(fd int) error {
		_, err := unix.InotifyRmWatch(fd, uint32(wd))
		return err
	})
}

// listen delivers events until the instance is closed.
func (n *notifier) listen(instance *process.File) {
	buf := make([]byte, 16<<10)
	for {
		size, err := instance.Read(buf)
		if err != nil {
			return
		}
		n.deliver(buf[:size])
		// During a burst, this pause lets the kernel merge events, or overflow its queue.
		time.Sleep(5 * time.Millisecond)
	}
}

func (n *notifier) deliver(buf []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	markDirty := func(listeners map[*watchedFolder]struct{}) {
		for target := range listeners {
			target.markDirty()
		}
	}
	for e := range events(buf) {
		if e.mask&unix.IN_Q_OVERFLOW != 0 {
			for _, listeners := range n.listeners {
				markDirty(listeners)
			}
		} else if !isTemporary(e.name) {
			markDirty(n.listeners[e.wd])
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
			buf = rest[size:]
			if !yield(event{wd: int(int32(binary.NativeEndian.Uint32(head))), mask: binary.NativeEndian.Uint32(head[4:]), name: name}) {
				return
			}
		}
	}
}
