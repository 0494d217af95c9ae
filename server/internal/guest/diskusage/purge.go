//go:build linux

package diskusage

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// liftDepth is where a folder is moved to the top of what is being deleted, so that
	// any depth takes only so many open folders.
	liftDepth = 64
	// largeFile is the size from which a file is emptied before it is deleted.
	largeFile = 1 << 20
)

// Purge deletes a file, a symlink, or a folder and all in it.
func (areas Areas) Purge(ctx context.Context, wire string) error {
	names, err := areas.split(wire)
	if err != nil {
		return err
	} else if len(names) == 1 {
		return protocol.Errorf(protocol.CodeInvalid, "%q itself cannot be deleted: name something in it", wire)
	}
	last := len(names) - 1
	return explain(wire, within(unix.AT_FDCWD, names[:last], safedir.Changing, func(f *safedir.Folder) error {
		return purge(ctx, f, names[last], nil, 0)
	}))
}

func purge(ctx context.Context, parent *safedir.Folder, name string, top *safedir.Folder, depth int) error {
	stat, err := safedir.Lstat(parent.FD, name)
	if err != nil {
		return err
	} else if !safedir.IsFolder(stat) {
		return unlink(parent, name, stat)
	}
	f, err := safedir.Open(parent.FD, name, stat, safedir.Changing)
	if err != nil {
		return err
	}
	defer f.Close()
	if top == nil {
		top = f
	} else if depth >= liftDepth {
		return unix.Renameat(parent.FD, name, top.FD, ids.New())
	}
	// A listing may skip entries while others are removed or lifted.
	for found := true; found; {
		found = false
		err := f.Each(func(name string) error {
			found = true
			if err := purge(ctx, f, name, top, depth+1); !errors.Is(err, unix.ENOENT) && err != nil {
				return err
			}
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	return unix.Unlinkat(parent.FD, name, unix.AT_REMOVEDIR)
}

// unlink also empties a large file, since a paused program that has it open would
// otherwise keep its space.
func unlink(parent *safedir.Folder, name string, stat *unix.Stat_t) error {
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Blocks*512 < largeFile {
		return unix.Unlinkat(parent.FD, name, 0)
	}
	open := func() (int, error) {
		return unix.Openat(parent.FD, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	}
	fd, openErr := open()
	if errors.Is(openErr, unix.EACCES) && stat.Nlink == 1 && unix.Fchmodat(parent.FD, name, unix.S_IWUSR, 0) == nil {
		fd, openErr = open()
		_ = unix.Fchmodat(parent.FD, name, stat.Mode&^unix.S_IFMT, 0)
	}
	err := unix.Unlinkat(parent.FD, name, 0)
	if openErr == nil {
		if unix.Fstat(fd, stat) == nil && stat.Nlink == 0 {
			_ = unix.Ftruncate(fd, 0)
		}
		_ = unix.Close(fd)
	}
	return err
}
