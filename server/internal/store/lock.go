package store

import (
	"errors"
	"os"
	"syscall"
)

// ErrLocked means that another process holds a lock.
var ErrLocked = errors.New("locked")

// Lock takes an exclusive lock on an open file or folder, without waiting. The lock lasts until the file is closed
// or the process ends, however it ends.
func Lock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}
