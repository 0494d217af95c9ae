//go:build linux

package snapshot

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Export writes the steps with which Change would copy the project into an empty folder. The copy has
// every folder, regular file and symlink, with their modes. Sockets, pipes and devices hold no data and
// are left out. Export fails, naming the path, rather than leave out anything else.
func (p Project) Export(ctx context.Context, out io.Writer) error {
	root, err := safedir.Enter(unix.AT_FDCWD, p.Dir, safedir.GrantRead)
	if err != nil {
		return err
	}
	e := exporter{ctx: ctx, out: out, buf: make([]byte, tree.MaxPiece)}
	return e.folder(root, "")
}

type exporter struct {
	ctx context.Context
	out io.Writer
	buf []byte
}

// folder exports the entries of an open folder and the step that leaves it, and closes the folder.
func (e exporter) folder(folder *safedir.Folder, path string) error {
	defer folder.Close()
	err := folder.Each(func(name string) error {
		entryPath := tree.Join(path, name)
		err := e.entry(folder.FD, name, entryPath)
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			return protocol.Errorf(protocol.CodeConflict, "%.300q cannot be copied: %v", protocol.EncodePath(entryPath), errno)
		}
		return err
	})
	if err != nil {
		return err
	}
	return e.step(tree.Step{Verb: tree.Leave, Mode: folder.Mode})
}

func (e exporter) entry(parent int, name, path string) error {
	if err := e.ctx.Err(); err != nil {
		return err
	}
	if len(path) > protocol.MaxPath {
		return unix.ENAMETOOLONG
	}
	stat, err := safedir.Lstat(parent, name)
	if err != nil {
		return err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		if err := e.step(tree.Step{Verb: tree.Enter, Name: name}); err != nil {
			return err
		}
		folder, err := safedir.Open(parent, name, stat, safedir.GrantRead)
		if err != nil {
			return err
		}
		return e.folder(folder, path)
	case unix.S_IFLNK:
		n, err := unix.Readlinkat(parent, name, e.buf)
		if err != nil {
			return err
		}
		return e.step(tree.Step{Verb: tree.Link, Name: name, Target: string(e.buf[:n])})
	case unix.S_IFREG:
		return e.file(parent, name, stat.Mode&tree.ModeBits)
	}
	return nil
}

func (e exporter) file(parent int, name string, mode uint32) error {
	// O_NONBLOCK keeps a pipe that was swapped in since the lstat from blocking the open.
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	if err := e.step(tree.Step{Verb: tree.Write, Name: name, Mode: mode}); err != nil {
		return err
	}
	defer context.AfterFunc(e.ctx, func() { _ = file.Close() })()
	for {
		n, err := file.Read(e.buf)
		if errors.Is(err, io.EOF) {
			_, err = e.out.Write(tree.AppendEnding(nil, tree.Whole))
			return err
		}
		if err != nil {
			return err
		}
		if _, err := e.out.Write(tree.AppendText(nil, e.buf[:n])); err != nil {
			return err
		}
	}
}

func (e exporter) step(step tree.Step) error {
	_, err := e.out.Write(step.Append(nil))
	return err
}
