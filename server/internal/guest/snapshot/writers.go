//go:build linux

package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// termGrace is how long a program has to save its state before it is killed.
const termGrace = 5 * time.Second

// Writers lists, up to a limit, the sandbox's processes that have a file of the project open for writing.
// It misses non-dumpable processes.
func (p Project) Writers() link.Writers {
	pids, _ := process.PIDs()
	found, bytesLeft := link.Writers{Writers: []link.Writer{}}, link.MaxWritten
	for _, pid := range pids {
		paths := slices.DeleteFunc(p.writtenBy(pid), func(path string) bool {
			bytesLeft -= len(path) + tree.Overhead
			return bytesLeft < 0
		})
		if len(paths) > 0 && len(found.Writers) < link.MaxWriters {
			found.Writers = append(found.Writers, link.Writer{PID: pid, Command: commandOf(pid), Paths: paths})
		}
	}
	return found
}

func namesIn(dir string) []string {
	folder, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	return names
}

func commandOf(pid int) string {
	var argv []byte
	if file, err := os.Open(fmt.Sprintf("/proc/%d/cmdline", pid)); err == nil {
		argv, _ = io.ReadAll(io.LimitReader(file, 1024))
		_ = file.Close()
	}
	return protocol.Clip(strings.Join(strings.Fields(strings.ToValidUTF8(strings.ReplaceAll(string(argv), "\x00", " "), "?")), " "), 120)
}

// writtenBy returns the project's files that a process has open, or has mapped, for writing.
func (p Project) writtenBy(pid int) (paths []string) {
	if pid == os.Getpid() {
		return nil
	}
	add := func(target string) {
		if path, inside := strings.CutPrefix(target, p.Dir+"/"); inside {
			paths = append(paths, protocol.EncodePath(path))
		}
	}
	proc := fmt.Sprintf("/proc/%d/", pid)
	for _, fd := range namesIn(proc + "fd") {
		// The mode of the symlink in /proc shows how the file was opened.
		if info, err := os.Lstat(proc + "fd/" + fd); err == nil && info.Mode()&0o200 != 0 {
			target, _ := os.Readlink(proc + "fd/" + fd)
			add(target)
		}
	}
	if maps, err := os.Open(proc + "maps"); err == nil {
		defer maps.Close()
		for lines := bufio.NewScanner(maps); lines.Scan(); {
			if head, name, named := strings.Cut(lines.Text(), " /"); named && strings.Contains(head, " rw-s ") {
				add("/" + strings.ReplaceAll(name, `\012`, "\n"))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// EndWriters terminates the processes, and returns once none of them can write to the project.
func (p Project) EndWriters(ctx context.Context, pids []int) error {
	left := func() bool {
		pids = slices.DeleteFunc(pids, func(pid int) bool { return pid <= 1 || len(p.writtenBy(pid)) == 0 })
		return len(pids) > 0
	}
	// A stopped process needs SIGCONT to handle SIGTERM.
	for _, signals := range [][]unix.Signal{{unix.SIGTERM, unix.SIGCONT}, {unix.SIGKILL}} {
		left()
		for _, pid := range pids {
			for _, signal := range signals {
				_ = unix.Kill(pid, signal)
			}
		}
		for deadline := time.Now().Add(termGrace); left() && time.Now().Before(deadline) && ctx.Err() == nil; {
			time.Sleep(10 * time.Millisecond)
		}
	}
	if left() {
		return protocol.Errorf(protocol.CodeConflict, "process %d could not be ended", pids[0])
	}
	return nil
}

// FindOpen reads paths from in, and returns, up to a limit, those that are open for writing. It asks the
// kernel for a read lease on each file, so it also detects programs in paused sandboxes and on the host.
// A file that cannot be leased, such as another user's, counts as closed.
func (p Project) FindOpen(in io.Reader) (link.OpenFiles, error) {
	c, found := &cursor{Project: p}, link.OpenFiles{Paths: []string{}}
	defer c.closeFrom(0)
	paths := tree.NewReader(in)
	for paths.More() {
		if path := paths.Path(); paths.Err == nil && len(found.Paths) < protocol.MaxSkipped && c.isOpen(path) {
			found.Paths = append(found.Paths, protocol.EncodePath(path))
		}
	}
	return found, paths.Err
}

// remoteFileSystems can refuse a lease even if no program has the file open.
var remoteFileSystems = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}

func (c *cursor) isOpen(path string) bool {
	fd, err := c.openFile(strings.Split(path, "/"))
	if err != nil {
		return false
	}
	defer unix.Close(fd) // Closing releases the lease.
	var disk unix.Statfs_t
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN) && unix.Fstatfs(fd, &disk) == nil && !slices.Contains(remoteFileSystems, uint32(disk.Type))
}
