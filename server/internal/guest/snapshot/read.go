//go:build linux

package snapshot

import (
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
)

// cursor keeps the folders above the last file open, since the next file is likely to be nearby.
type cursor struct {
	Project
	names []string // The first is the project's folder.
	open  []*safedir.Folder
}

// closeFrom closes the folders at depth and deeper.
func (c *cursor) closeFrom(depth int) {
	for len(c.open) > depth {
		last := len(c.open) - 1
		c.open[last].Close()
		c.open, c.names = c.open[:last], c.names[:last]
	}
}

func (c *cursor) goTo(names []string) (int, error) {
	fd := unix.AT_FDCWD
	for depth, name := range append([]string{c.Dir}, names...) {
		if depth >= len(c.names) || c.names[depth] != name {
			c.closeFrom(depth)
			f, err := safedir.Enter(fd, name, c.readGrant())
			if err != nil {
				return 0, err
			}
			c.names, c.open = append(c.names, name), append(c.open, f)
		}
		fd = c.open[depth].FD
	}
	return fd, nil
}

// Read reads a list of paths from in, and writes the content of each file to out.
func (p Project) Read(request *link.ReadTree, in io.Reader, out io.Writer) error {
	var paths []string
	list := tree.NewReader(in)
	for list.More() {
		paths = append(paths, list.Path())
		list.Require(len(paths) <= tree.MaxBatch)
	}
	if list.Err != nil {
		return list.Err
	}
	c := &cursor{Project: p}
	defer c.closeFrom(0)
	piece, framed := make([]byte, tree.MaxPiece), []byte{}
	for _, path := range paths {
		var outErr error
		ending := c.read(path, request.MaxFile, piece, func(p []byte) bool {
			framed = tree.AppendText(framed[:0], p)
			_, outErr = out.Write(framed)
			return outErr == nil
		})
		if _, err := out.Write(tree.AppendEnding(nil, ending)); err != nil || outErr != nil {
			return errors.Join(err, outErr)
		}
	}
	return nil
}

// read sends a file's content. It stops at the size that the file had when it was opened, so it ends even on a growing log.
func (c *cursor) read(path string, maxFile int64, piece []byte, send func([]byte) bool) tree.Ending {
	fd, err := c.openFile(strings.Split(path, "/"))
	if safedir.Vanished(err) || errors.Is(err, unix.ENXIO) {
		return tree.Gone
	}
	if err != nil {
		return tree.Unreadable
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return tree.Gone
	}
	if stat.Size > maxFile {
		return tree.Large
	}
	for left := stat.Size; left > 0; {
		n, err := unix.Read(fd, piece[:min(left, int64(len(piece)))])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return tree.Unreadable
		}
		if n == 0 || !send(piece[:n]) {
			break
		}
		left -= int64(n)
	}
	return tree.Whole
}

func (c *cursor) openFile(names []string) (int, error) {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	name := names[len(names)-1]
	in, err := c.goTo(names[:len(names)-1])
	if err != nil {
		return 0, err
	}
	fd, err := unix.Openat(in, name, flags, 0)
	if !errors.Is(err, unix.EACCES) || !c.MayChmod {
		return fd, err
	}
	stat, statErr := safedir.Lstat(in, name)
	if statErr != nil || unix.Fchmodat(in, name, stat.Mode&tree.ModeBits|unix.S_IRUSR, 0) != nil {
		return 0, err
	}
	defer func() { _ = unix.Fchmodat(in, name, stat.Mode&tree.ModeBits, 0) }()
	return unix.Openat(in, name, flags, 0)
}
