//go:build linux

// Package space measures and frees what a project takes on the disk. The tree is
// hostile: no symlink is followed, and no mode hides anything from its owner.
package space

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Area is a folder that counts against the allowance.
type Area struct {
	// Name is its path in a sandbox, and Dir its path here.
	Name, Dir string
}

// Areas are all of a project's.
type Areas []Area

const (
	reading  = unix.S_IRUSR | unix.S_IXUSR
	changing = unix.S_IRWXU
	// batch is how many names are held for each level of a walk.
	batch = 256
)

// folder is open, and its owner has the rights that were asked for until it is closed.
type folder struct {
	*os.File
	fd int
	// lent says that mode is to be put back.
	lent bool
	mode uint32
}

// openFolder takes the folder that stat describes. Should it have been swapped for a
// symlink, the change of mode reaches nothing that the sandbox could not change itself.
func openFolder(parent int, name string, stat *unix.Stat_t, rights uint32) (*folder, error) {
	f := &folder{mode: stat.Mode &^ unix.S_IFMT}
	if f.mode&rights != rights && isOurs(stat) {
		f.lent = unix.Fchmodat(parent, name, f.mode|rights, 0) == nil
	}
	var err error
	if f.fd, err = unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		if f.lent {
			_ = unix.Fchmodat(parent, name, f.mode, 0)
		}
		return nil, err
	}
	f.File = os.NewFile(uintptr(f.fd), name)
	return f, nil
}

func (f *folder) close() {
	if f.lent {
		_ = unix.Fchmod(f.fd, f.mode)
	}
	_ = f.Close()
}

func isOurs(stat *unix.Stat_t) bool   { return int(stat.Uid) == os.Getuid() }
func isFolder(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

func lstat(parent int, name string) (*unix.Stat_t, error) {
	stat := new(unix.Stat_t)
	return stat, unix.Fstatat(parent, name, stat, unix.AT_SYMLINK_NOFOLLOW)
}

// each visits the names in a folder, from the first.
func (f *folder) each(visit func(name string) error) error {
	_, err := f.Seek(0, io.SeekStart)
	for err == nil {
		var names []string
		names, err = f.Readdirnames(batch)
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

// split returns an area's folder, and then the names that lead from it to a path on the wire.
func (areas Areas) split(wire string) ([]string, error) {
	full := strings.TrimRight(protocol.DecodePath(wire), "/")
	if slices.Contains(strings.Split(full, "/"), "..") || strings.Contains(full, "\x00") {
		return nil, protocol.Errorf(protocol.CodeOutside, `%.200q has ".." or a NUL in it`, wire)
	}
	var names []string
	for _, area := range areas {
		if rest, ok := strings.CutPrefix(path.Clean(full)+"/", area.Name+"/"); ok {
			return append([]string{area.Dir}, strings.FieldsFunc(rest, func(r rune) bool { return r == '/' })...), nil
		}
		names = append(names, area.Name)
	}
	return nil, protocol.Errorf(protocol.CodeOutside, "%.200q is not under %s", wire, strings.Join(names, " or "))
}

// within runs work in the folder that some names lead to.
func within(parent int, names []string, rights uint32, work func(*folder) error) error {
	stat, err := lstat(parent, names[0])
	if err != nil {
		return err
	} else if !isFolder(stat) {
		return unix.ENOTDIR
	}
	passing := uint32(reading)
	if len(names) == 1 {
		passing = rights
	}
	f, err := openFolder(parent, names[0], stat, passing)
	if err != nil {
		return err
	}
	defer f.close()
	if len(names) == 1 {
		return work(f)
	}
	return within(f.fd, names[1:], rights, work)
}

func explain(wire string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return protocol.Errorf(protocol.CodeNotFound, "%.200q does not exist", wire)
	case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return protocol.Errorf(protocol.CodeInvalid, "%.200q leads through a file or a symlink", wire)
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return protocol.Errorf(protocol.CodeForbidden, "%.200q is or holds something that belongs to another user: delete that on the host", wire)
	}
	return protocol.Errorf(protocol.CodeUnavailable, "%.200q: %v", wire, err)
}
