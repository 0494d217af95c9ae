//go:build linux

package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// O_DIRECTORY refuses a FIFO before it can block.
const folderFlags = unix.O_RDONLY | unix.O_DIRECTORY

// folder is an open folder of the project. Its methods take a single name and follow no
// symlink. Their callers must hold a disk slot: see Workspace.withDisk.
type folder struct {
	*os.File
	fd int
}

// retry repeats a system call that fails with EINTR, as happens on FUSE and NFS.
func retry[T any](call func() (T, error)) (T, error) {
	for {
		if result, err := call(); !errors.Is(err, unix.EINTR) {
			return result, err
		}
	}
}

func (f folder) open(name string, flags int, mode uint32) (int, error) {
	return retry(func() (int, error) {
		return unix.Openat(f.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NOCTTY, mode)
	})
}

func (f folder) enter(name string) (folder, error) {
	fd, err := f.open(name, folderFlags, 0)
	if err != nil {
		return folder{}, err
	}
	return folder{os.NewFile(uintptr(fd), name), fd}, nil
}

func (f folder) stat(name string) (unix.Stat_t, error) {
	return retry(func() (stat unix.Stat_t, err error) {
		err = unix.Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		return stat, err
	})
}

func (f folder) readlink(name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(f.fd, name, target[:])
	if errors.Is(err, unix.EINVAL) {
		err = unix.ENOENT // Something else has taken the symlink's place.
	}
	return string(target[:max(n, 0)]), err
}

// entries reads at most limit entries, and leaves out the temporary files of saves.
func (f folder) entries(limit int) (entries []fs.DirEntry, more bool, err error) {
	entries, err = f.ReadDir(limit + 1)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	more = len(entries) > limit
	if more {
		entries = entries[:limit]
	}
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		return isTemporary(entry.Name()) && f.sweepTemporary(entry.Name())
	}), more, err
}

// file is an open regular file. It is a bare descriptor, because a search opens
// a great many.
type file struct {
	fd   int
	stat unix.Stat_t
}

// openListed opens what a listing showed to be a regular file, if it still is.
func (f folder) openListed(name string) (opened file, err error) {
	opened.fd, err = f.open(name, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return opened, err
	}
	err = unix.Fstat(opened.fd, &opened.stat)
	if err == nil {
		err = needRegular(opened.stat)
	}
	if err != nil {
		_ = opened.Close()
	}
	return opened, err
}

// openFile opens a regular file. It checks the type first, since even a brief open
// would unblock a program that is waiting on a FIFO.
func (f folder) openFile(name string) (file, error) {
	stat, err := f.stat(name)
	if err == nil {
		err = needRegular(stat)
	}
	if err != nil {
		return file{}, err
	}
	return f.openListed(name)
}

func needRegular(stat unix.Stat_t) error {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	case unix.S_IFLNK:
		return unix.ELOOP
	}
	return errSpecial
}

func (f file) Close() error { return unix.Close(f.fd) }

func (f file) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		got, err := retry(func() (int, error) { return unix.Pread(f.fd, p[n:], offset+int64(n)) })
		if err != nil {
			return n, err
		}
		if got == 0 {
			return n, io.EOF
		}
		n += got
	}
	return n, nil
}

// head returns up to limit bytes of the content.
func (f file) head(limit int64) ([]byte, error) {
	content := make([]byte, min(f.stat.Size, limit))
	n, err := f.ReadAt(content, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return content[:n], err
}
