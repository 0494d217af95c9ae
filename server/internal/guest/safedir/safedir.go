//go:build linux

// Package safedir opens the folders of a hostile tree: no symlink is followed, and no mode
// need hide anything from its owner.
package safedir

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// The rights that an owner may lend itself on a folder.
const (
	AsItIs   = 0
	Reading  = unix.S_IRUSR | unix.S_IXUSR
	Changing = unix.S_IRWXU
)

// batch is how many names are held for each level of a walk.
const batch = 256

// Folder is open, and its owner has the rights that were asked for until it is closed.
type Folder struct {
	file *os.File
	FD   int
	// Mode is the one that it had.
	Mode uint32
	lent bool
}

// Open takes the folder that stat describes. Should it have been swapped for a symlink,
// the change of mode reaches nothing that the sandbox could not change itself.
func Open(parent int, name string, stat *unix.Stat_t, rights uint32) (*Folder, error) {
	f := &Folder{Mode: stat.Mode &^ unix.S_IFMT}
	if f.Mode&rights != rights && IsOurs(stat) {
		f.lent = unix.Fchmodat(parent, name, f.Mode|rights, 0) == nil
	}
	var err error
	if f.FD, err = unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		if f.lent {
			_ = unix.Fchmodat(parent, name, f.Mode, 0)
		}
		return nil, err
	}
	f.file = os.NewFile(uintptr(f.FD), name)
	return f, nil
}

// Enter is Open, for a name that has yet to be looked at.
func Enter(parent int, name string, rights uint32) (*Folder, error) {
	stat, err := Lstat(parent, name)
	if err != nil {
		return nil, err
	} else if !IsFolder(stat) {
		return nil, unix.ENOTDIR
	}
	return Open(parent, name, stat, rights)
}

// Close puts back the mode.
func (f *Folder) Close() { _ = f.CloseAs(f.Mode) }

// CloseAs leaves it with a new mode.
func (f *Folder) CloseAs(mode uint32) (err error) {
	if f.lent || mode != f.Mode {
		err = unix.Fchmod(f.FD, mode)
	}
	_ = f.file.Close()
	return err
}

// IsOurs reports whether this process's uid is the owner.
func IsOurs(stat *unix.Stat_t) bool { return int(stat.Uid) == os.Getuid() }

// IsFolder reports whether it is one.
func IsFolder(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// Lstat describes a name, and not what it links to.
func Lstat(parent int, name string) (*unix.Stat_t, error) {
	stat := new(unix.Stat_t)
	return stat, unix.Fstatat(parent, name, stat, unix.AT_SYMLINK_NOFOLLOW)
}

// Vanished reports whether err comes of something being deleted or replaced meanwhile.
func Vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Each visits the names in a folder, from the first.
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
