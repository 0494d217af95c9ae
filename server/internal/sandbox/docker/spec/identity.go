package spec

import (
	"errors"
	"io/fs"
	"syscall"
)

// Identify returns what tells the file or folder at a path from any that replaces it, or ""
// if nothing is there. It follows no symlink at the path's end.
//
// An identity is an inode number, and leaves out the device's, which a reboot can change. It has
// a colon and a second part where that makes it unique over time: an inode number alone is reused.
func Identify(path string) (string, error) {
	identity, err := identify(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	} else if err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return identity, nil
}
