package backup

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/carrel-dev/carrel/server/protocol"
)

// maxHoles is how much of a file may be holes. They cost a sandbox nothing, and each
// would be read, stored and restored as zeros. Smaller files are not judged, since a
// file system may have compressed them.
const maxHoles = 1 << 30

// writer returns errors of the archive, and only notes those of a tree.
type writer struct {
	Summary
	ctx context.Context
	tar *tar.Writer
	// linked holds, by inode, the first name of each file of this tree that has several.
	linked map[uint64]string
}

// tree adds a folder under a name. One that does not exist has not been used yet.
func (w *writer) tree(dir, name string) error {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("run this as root, or use --state-only: %w", err)
	}
	defer root.Close()
	w.linked = map[uint64]string{}
	return w.folder(root, name, 0)
}

func (w *writer) folder(dir *os.Root, name string, depth int) error {
	self, err := dir.Open(".")
	if err != nil {
		return w.skip(name, err)
	}
	defer self.Close()
	info, err := self.Stat()
	if err != nil {
		return w.skip(name, err)
	} else if err := w.tar.WriteHeader(headerOf(name+"/", tar.TypeDir, info)); err != nil {
		return err
	}
	for {
		children, err := self.Readdirnames(256)
		for _, child := range children {
			if err := w.entry(dir, child, name+"/"+child, depth+1); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return w.skip(name, err)
		}
	}
}

// skip notes what cannot be copied, unless it was deleted meanwhile.
func (w *writer) skip(name string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		w.miss(name, err)
	}
	return nil
}

// entry leaves out sockets and pipes, which hold nothing.
func (w *writer) entry(dir *os.Root, child, name string, depth int) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	info, err := dir.Lstat(child)
	switch {
	case err != nil:
		return w.skip(name, err)
	case info.Mode().IsRegular():
		return w.file(dir, child, name)
	case info.Mode().Type() == fs.ModeSymlink:
		header := headerOf(name, tar.TypeSymlink, info)
		if header.Linkname, err = dir.Readlink(child); err != nil {
			return w.skip(name, err)
		}
		return w.tar.WriteHeader(header)
	case !info.IsDir():
		return nil
	case depth > protocol.MaxDiskDepth:
		return w.skip(name, fmt.Errorf("it is nested over %d deep", protocol.MaxDiskDepth))
	}
	// With the dot, a pipe that has taken the folder's place fails, and does not wait.
	inner, err := dir.OpenRoot(child + "/.")
	if err != nil {
		return w.skip(name, err)
	}
	defer inner.Close()
	return w.folder(inner, name, depth)
}

func (w *writer) file(dir *os.Root, child, name string) error {
	file, err := dir.OpenFile(child, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return w.skip(name, err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return w.skip(name, errors.Join(err, errors.New("it was replaced while it was read")))
	}
	header, stat := headerOf(name, tar.TypeReg, info), statOf(info)
	if first, seen := w.linked[stat.Ino]; seen && stat.Nlink > 1 {
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return w.tar.WriteHeader(header)
	} else if holes := info.Size() - stat.Blocks*512; holes > maxHoles {
		return w.skip(name, fmt.Errorf("it is sparse, with %d MiB of holes", holes>>20))
	} else if stat.Nlink > 1 {
		w.linked[stat.Ino] = name
	}
	header.Size = info.Size()
	if err := w.tar.WriteHeader(header); err != nil {
		return err
	}
	w.Files, w.Bytes = w.Files+1, w.Bytes+header.Size
	content := &padded{ctx: w.ctx, file: file}
	if _, err = io.CopyN(w.tar, content, header.Size); err == nil && content.ended != nil {
		w.miss(name, fmt.Errorf("it ended early while it was read (%w), and the rest is zeros", content.ended))
	}
	return err
}

// padded goes on with zeros, since the header has promised a size.
type padded struct {
	ctx   context.Context
	file  io.Reader
	ended error
}

func (p *padded) Read(buf []byte) (n int, err error) {
	if p.ended == nil {
		n, p.ended = p.file.Read(buf)
	} else {
		n = len(buf)
		clear(buf)
	}
	return n, p.ctx.Err()
}

func statOf(info fs.FileInfo) *syscall.Stat_t {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat
	}
	return new(syscall.Stat_t)
}

// headerOf drops the set-id bits. The GNU format takes names of any bytes.
func headerOf(name string, kind byte, info fs.FileInfo) *tar.Header {
	return &tar.Header{
		Format: tar.FormatGNU, Typeflag: kind, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(),
		Uid: int(statOf(info).Uid), Gid: int(statOf(info).Gid),
	}
}
