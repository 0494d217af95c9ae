//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

// MakeFolder makes a folder, and any that are missing above it.
func (w *Workspace) MakeFolder(path string) error {
	return w.withLocation(path, locateOptions{makeParents: true}, func(p location) error { return unix.Mkdirat(p.fd, p.name, 0o777) })
}

// Move renames a file, symlink or folder, and replaces nothing.
func (w *Workspace) Move(from, to string) error {
	defer w.changes.Add(1)
	return w.withLocation(from, locateOptions{}, func(source location) error {
		stat, err := source.stat(source.name)
		if err != nil {
			return err
		}
		if len(source.components) == 0 {
			return errRoot
		}
		if namesFolder(to) && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return explain(to, errFolderPath)
		}
		target, err := w.locate(to, locateOptions{makeParents: true, avoid: source.components})
		if err != nil {
			return explain(to, err)
		}
		defer target.Close()
		if len(target.components) == 0 {
			return explain(to, unix.EEXIST)
		}
		err = w.renameNew(source.folder, source.name, target.folder, target.name)
		onlyCaseDiffers := source.name != target.name && strings.EqualFold(source.components.String(), target.components.String())
		if errors.Is(err, unix.EEXIST) && onlyCaseDiffers {
			// On a case-insensitive file system, a rename that changes only the case collides with the file itself.
			if there, _ := target.stat(target.name); there.Ino == stat.Ino {
				err = w.rename(source.fd, source.name, target.fd, target.name, 0)
			}
		}
		return explain(to, err)
	})
}

// Remove deletes a file, a symlink, or a folder and everything in it.
func (w *Workspace) Remove(ctx context.Context, path string) error {
	defer w.changes.Add(1)
	var p location
	err := w.withDisk(func() (err error) {
		p, err = w.locate(path, locateOptions{})
		return err
	})
	if err != nil {
		return explain(path, err)
	}
	defer w.release(p.Close)
	if len(p.components) == 0 {
		return explain(path, errRoot)
	}
	return w.remove(ctx, p.folder, p.components)
}

// remove deletes a tree. os.Root's RemoveAll will not do: it cannot be cancelled, has no
// bound on depth, and would hold a disk slot until it finished.
func (w *Workspace) remove(ctx context.Context, parent folder, names components) (err error) {
	defer func() {
		if err != nil {
			err = explain(protocol.EncodePath(names.String()), err)
		}
	}()
	name := names[len(names)-1]
	var inner folder
	err = w.withDisk(func() error {
		refusal := unix.Unlinkat(parent.fd, name, 0)
		if refusal == nil {
			return nil
		}
		inner, err = parent.enter(name)
		if errors.Is(err, unix.ENOTDIR) {
			return refusal
		}
		return err
	})
	if inner.File == nil {
		return err
	}
	defer w.release(inner.Close)
	if len(names) > protocol.MaxNesting {
		return errTooDeep
	}
	// Some file systems skip entries that are read while others are removed.
	for removed := 1; removed > 0; {
		removed, err = w.removeBatch(ctx, inner, names)
		if err != nil {
			return err
		}
		err = w.withDisk(func() error { return unix.Unlinkat(parent.fd, name, unix.AT_REMOVEDIR) })
		if !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	return err
}

// removeBatch removes the first entries of a folder, and returns how many.
func (w *Workspace) removeBatch(ctx context.Context, f folder, names components) (int, error) {
	var children []string
	err := w.withDisk(func() (err error) {
		_, err = f.Seek(0, io.SeekStart)
		if err == nil {
			children, err = f.Readdirnames(1024)
		}
		return err
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	for _, child := range children {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		err := w.remove(ctx, f, append(names, child))
		if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code != protocol.CodeNotFound {
			return 0, err
		}
	}
	return len(children), nil
}
