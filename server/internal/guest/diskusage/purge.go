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
	// maxOpenDepth bounds the folders that a purge holds open. A folder at this depth is
	// moved to the top of the tree that is being deleted, and is deleted from there.
	maxOpenDepth = 64
	// largeFile is the size from which a file is emptied before it is deleted.
	largeFile = 1 << 20
)

// Purge deletes a file, a symlink, or a folder and everything in it.
func (areas Areas) Purge(ctx context.Context, encodedPath string) error {
	names, err := areas.split(encodedPath)
	if err != nil {
		return err
	}
	if len(names) == 1 {
		return protocol.Errorf(protocol.CodeInvalid, "%q itself cannot be deleted: name something in it", encodedPath)
	}
	last := len(names) - 1
	return explain(encodedPath, within(unix.AT_FDCWD, names[:last], safedir.GrantWrite, func(f *safedir.Folder) error {
		return purge(ctx, f, names[last], nil, 0)
	}))
}

func purge(ctx context.Context, parent *safedir.Folder, name string, top *safedir.Folder, depth int) error {
	stat, err := safedir.Lstat(parent.FD, name)
	if err != nil {
		return err
	}
	if !safedir.IsFolder(stat) {
		return unlink(parent, name, stat)
	}
	f, err := safedir.Open(parent.FD, name, stat, safedir.GrantWrite)
	if err != nil {
		return err
	}
	defer f.Close()
	if top == nil {
		top = f
	} else if depth >= maxOpenDepth {
		return unix.Renameat(parent.FD, name, top.FD, ids.New())
	}
	// A listing may skip entries while others are removed or moved, so repeat until a listing is empty.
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

// unlink deletes a file. It also truncates a large file that has no other name, since a
// paused program that has it open would otherwise keep its space in use.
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
