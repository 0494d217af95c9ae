//go:build linux

// Package safedir opens the folders of an untrusted tree. It follows no symlink, and can
// change a folder's mode for a while so that its owner can read or change it.
package safedir

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// The permission bits that Open can grant a folder's owner until the folder is closed.
const (
	GrantNone  = 0
	GrantRead  = unix.S_IRUSR | unix.S_IXUSR
	GrantWrite = unix.S_IRWXU
)

// batch is how many names Each holds at a time, and so at each level of a walk.
const batch = 256

// Folder is an open folder. Until it is closed, its owner has the permissions that were asked for.
type Folder struct {
	file *os.File
	FD   int
	// Mode is the folder's mode from before it was opened.
	Mode        uint32
	modeChanged bool
}

// Open opens the folder that stat describes, and grants its owner rights. If the folder has been
// swapped for a symlink, the chmod reaches nothing that the sandbox could not change itself.
func Open(parent int, name string, stat *unix.Stat_t, rights uint32) (*Folder, error) {
	f := &Folder{Mode: stat.Mode &^ unix.S_IFMT}
	if f.Mode&rights != rights && IsOurs(stat) {
		f.modeChanged = unix.Fchmodat(parent, name, f.Mode|rights, 0) == nil
	}
	var err error
	f.FD, err = unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		if f.modeChanged {
			_ = unix.Fchmodat(parent, name, f.Mode, 0)
		}
		return nil, err
	}
	f.file = os.NewFile(uintptr(f.FD), name)
	return f, nil
}

// Enter is Lstat followed by Open.
func Enter(parent int, name string, rights uint32) (*Folder, error) {
	stat, err := Lstat(parent, name)
	if err != nil {
		return nil, err
	}
	if !IsFolder(stat) {
		return nil, unix.ENOTDIR
	}
	return Open(parent, name, stat, rights)
}

// Close closes the folder and restores its mode.
func (f *Folder) Close() { _ = f.CloseAs(f.Mode) }

// CloseAs closes the folder and gives it a new mode.
func (f *Folder) CloseAs(mode uint32) (err error) {
	if f.modeChanged || mode != f.Mode {
		err = unix.Fchmod(f.FD, mode)
	}
	_ = f.file.Close()
	return err
}

// IsOurs reports whether this process's uid owns the file.
func IsOurs(stat *unix.Stat_t) bool { return int(stat.Uid) == os.Getuid() }

// IsFolder reports whether stat describes a folder.
func IsFolder(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// Lstat describes an entry of the folder parent, without following a symlink.
func Lstat(parent int, name string) (*unix.Stat_t, error) {
	stat := new(unix.Stat_t)
	return stat, unix.Fstatat(parent, name, stat, unix.AT_SYMLINK_NOFOLLOW)
}

// Vanished reports whether err means that a file was deleted or replaced concurrently.
func Vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Each calls visit with every name in the folder. Each call starts from the beginning.
func (f *Folder) Each(visit func(name string) error) error {
	_, err := f.file.Seek(0, io.SeekStart)
	for err == nil {
		var names []string
		names, err = f.file.Readdirnames(batch)
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
