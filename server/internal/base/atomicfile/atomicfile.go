// Package atomicfile replaces a file so that readers, and the disk after a crash, have either the
// whole old content or the whole new content.
package atomicfile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Options says how a file is written. The zero value writes a file that only its owner can open.
type Options struct {
	// Mode is the file's permissions, whatever the umask. If it is zero, the file is created with 0600.
	Mode fs.FileMode
	// Root, if set, is the folder that the path is relative to. No symlink can lead the write out of it.
	Root *os.Root
	// TempSuffix, if set, is added to the path to name the temporary file, which must not exist yet.
	// Otherwise the name is random, so that concurrent writers do not collide.
	TempSuffix string
	// SyncDir also flushes the rename to disk. Without it a crash can bring the old content back.
	SyncDir bool
}

// Write replaces the file at path with data.
func Write(path string, data []byte, o Options) error {
	return WriteFunc(path, o, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// WriteFunc passes a private temporary file to fill, flushes it to disk and renames it to path. The file
// stays open until it is renamed, so a lock that fill takes lasts that long. A failure removes the file.
func WriteFunc(path string, o Options, fill func(*os.File) error) error {
	openFile, rename, remove := os.OpenFile, os.Rename, os.Remove
	if o.Root != nil {
		openFile, rename, remove = o.Root.OpenFile, o.Root.Rename, o.Root.Remove
	}
	dirPath, _ := filepath.Split(path)
	temp := dirPath + ".new" + rand.Text()
	if o.TempSuffix != "" {
		temp = path + o.TempSuffix
	}
	file, err := openFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = fill(file)
	if err == nil && o.Mode != 0 {
		err = file.Chmod(o.Mode)
	}
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = rename(temp, path)
	}
	if err != nil {
		_ = remove(temp)
	}
	if err := errors.Join(err, file.Close()); err != nil || !o.SyncDir {
		return err
	}
	dir, err := openFile(cmp.Or(dirPath, "."), os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
