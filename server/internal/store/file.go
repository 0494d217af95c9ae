package store

import (
	"syscall"

	"github.com/carrel-dev/carrel/server/internal/base/atomicfile"
)

// WriteFile atomically replaces a private file that is kept outside the database, and returns once the
// change is on disk. The file must have one writer at a time.
func WriteFile(path string, data []byte) error {
	// With a fixed temporary name, crashes cannot pile up copies of the file. Remove what one may have left.
	const suffix = ".next"
	_ = syscall.Unlink(path + suffix)
	return atomicfile.Write(path, data, atomicfile.Options{TempSuffix: suffix, SyncDir: true})
}
