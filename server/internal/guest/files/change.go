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
	return w.at(path, reach{making: true}, func(p place) error { return unix.Mkdirat(p.fd, p.name, 0o777) })
}

// Move renames a file, symlink or folder, and replaces nothing.
func (w *Workspace) Move(from, to string) error {
	defer w.changes.Add(1)
	return w.at(from, reach{}, func(source place) error {
		stat, err := source.stat(source.name)
		if err != nil {
			return err
		} else if len(source.trail) == 0 {
			return errRoot
		} else if namesFolder(to) && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return explain(to, errFolderPath)
		}
		target, err := w.find(to, reach{making: true, avoid: source.trail})
		if err != nil {
			return explain(to, err)
		}
		defer target.Close()
		if len(target.trail) == 0 {
			return explain(to, unix.EEXIST)
		}
		err = w.renameNew(source.folder, source.name, target.folder, target.name)
		if errors.Is(err, unix.EEXIST) && source.name != target.name && strings.EqualFold(source.trail.String(), target.trail.String()) {
			// Where case is ignored, a file stands in its own way.
			if there, _ := target.stat(target.name); there.Ino == stat.Ino {
				err = w.rename(source.fd, source.name, target.fd, target.name, 0)
			}
		}
		return explain(to, err)
	})
}

// Remove deletes a file, a symlink, or a folder and all in it.
func (w *Workspace) Remove(ctx context.Context, path string) error {
	defer w.changes.Add(1)
	var p place
	err := w.disk(func() (err error) {
		p, err = w.find(path, reach{})
		return err
	})
	if err != nil {
		return explain(path, err)
	}
	defer w.release(p.Close)
	if len(p.trail) == 0 {
		return explain(path, errRoot)
	}
	return w.remove(ctx, p.folder, p.trail)
}

// remove is not os.Root's RemoveAll, which cannot be stopped, has no bound on
// depth, and would keep its turn at the disk to the end.
func (w *Workspace) remove(ctx context.Context, parent folder, names trail) (err error) {
	defer func() {
		if err != nil {
			err = explain(protocol.EncodePath(names.String()), err)
		}
	}()
	name := names[len(names)-1]
	var inner folder
	err = w.disk(func() error {
		refusal := unix.Unlinkat(parent.fd, name, 0)
		if refusal == nil {
			return nil
		}
		if inner, err = parent.enter(name); errors.Is(err, unix.ENOTDIR) {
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
		if removed, err = w.empty(ctx, inner, names); err != nil {
			return err
		}
		err = w.disk(func() error { return unix.Unlinkat(parent.fd, name, unix.AT_REMOVEDIR) })
		if !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	return err
}

// empty removes the first entries of a folder, and says how many.
func (w *Workspace) empty(ctx context.Context, f folder, names trail) (int, error) {
	var children []string
	err := w.disk(func() (err error) {
		if _, err = f.Seek(0, io.SeekStart); err == nil {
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
