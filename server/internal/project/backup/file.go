package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/carrel-dev/carrel/server/internal/base/atomicfile"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// partialSuffix marks an archive that is being written, on a file system that has no unnamed files.
const partialSuffix = ".partial"

// WriteNew makes a private file that appears only once it is whole. If the process is killed meanwhile, it
// leaves nothing on most Linux file systems. Elsewhere it leaves NAME.partial, which the next try replaces.
func WriteNew(name string, write func(*os.File) error) error {
	if _, err := os.Lstat(name); err == nil {
		return fmt.Errorf("%s exists already: name a new file", name)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, link, err := createUnnamed(name)
	if err != nil {
		return writePartial(name, write)
	}
	defer file.Close()
	if err := errors.Join(write(file), file.Sync()); err != nil {
		return err
	}
	return link()
}

func writePartial(name string, write func(*os.File) error) error {
	partial := name + partialSuffix
	if earlier, err := openLocked(partial, os.O_RDONLY); errors.Is(err, store.ErrLocked) {
		return fmt.Errorf("another backup is writing %s", name)
	} else if err == nil {
		if err := errors.Join(os.Remove(partial), earlier.Close()); err != nil {
			return err
		}
	}
	return atomicfile.WriteFunc(name, atomicfile.Options{TempSuffix: partialSuffix}, func(file *os.File) error {
		_ = store.Lock(file) // Some network file systems have no locks.
		return write(file)
	})
}
