package proxy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// maxOpenFolders bounds the depth of a removal. A deeper folder is moved to the top of the tree, and removed
	// from there.
	maxOpenFolders = 64
	// readdirBatch bounds the names that are held in memory for each open folder.
	readdirBatch = 256
)

// removeTree deletes a tree that a sandbox wrote, and that nothing is changing. Unlike os.RemoveAll
// it copes with any mode and any depth, and it stops at a mount point. It follows no symlink.
func removeTree(ctx context.Context, path string) error {
	return removeAt(ctx, unix.AT_FDCWD, path, 0, 0)
}

// removeAt deletes one entry of the folder that is open as parent. When depth is above 0, top is the descriptor of
// the tree's top folder.
func removeAt(ctx context.Context, parent int, name string, top, depth int) error {
	for ctx.Err() == nil {
		// A mount point fails with EBUSY before it is found to hold anything, so none is entered.
		err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		if errors.Is(err, unix.ENOTDIR) {
			err = unix.Unlinkat(parent, name, 0)
		}
		switch {
		case err == nil || errors.Is(err, unix.ENOENT):
			return nil
		case errors.Is(err, unix.EBUSY):
			return fmt.Errorf("something is mounted on %q: unmount it", name)
		case !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.EEXIST):
			return fmt.Errorf("%q: %w", name, err)
		}
		// Only its owner can empty a sticky folder, or make a folder writable. If these calls fail, the next ones
		// report it.
		_ = unix.Fchownat(parent, name, os.Geteuid(), keepGroup, unix.AT_SYMLINK_NOFOLLOW)
		_ = unix.Fchmodat(parent, name, 0o700, 0)
		if depth == maxOpenFolders {
			return unix.Renameat(parent, name, top, rand.Text())
		}
		if err := removeEntries(ctx, parent, name, top, depth); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// removeEntries makes one pass over a folder. A listing can skip entries while others are removed.
func removeEntries(ctx context.Context, parent int, name string, top, depth int) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	if depth == 0 {
		top = fd
	}
	for first := true; ; first = false {
		names, err := folder.Readdirnames(readdirBatch)
		switch {
		case errors.Is(err, io.EOF) && first:
			return fmt.Errorf("%q is not empty, and lists nothing", name)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		for _, child := range names {
			if err := removeAt(ctx, fd, child, top, depth+1); err != nil {
				return err
			}
		}
	}
}
