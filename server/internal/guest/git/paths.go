//go:build linux

package git

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/carrel-dev/carrel/server/protocol"
)

// gitPath converts a client's path to the form that git uses. It accepts only the canonical
// spelling, so that no path can stand for the whole project.
func gitPath(encoded string) (string, error) {
	path := strings.TrimPrefix(protocol.DecodePath(encoded), "/workspace/")
	for name := range strings.SplitSeq(path, "/") {
		switch {
		case name == "..":
			return "", protocol.Errorf(protocol.CodeOutside, `The path %.200q has a "..", which could lead out of the project.`, encoded)
		case name == "", name == ".", strings.EqualFold(name, ".git"), strings.Contains(name, "\x00"):
			return "", protocol.Errorf(protocol.CodeInvalid,
				"%.200q is not the path of a file that git can track. Write it as the status does.", encoded)
		}
	}
	return path, nil
}

// joinNUL encodes paths as git reads them with -z.
func joinNUL(paths []string) []byte { return []byte(strings.Join(paths, "\x00") + "\x00") }

// lstatAlong walks path, and returns the first prefix that is not a folder, or else path itself.
// Like git, it follows no symlink. If a prefix does not exist, at is "".
func lstatAlong(root *os.Root, path string) (at string, info fs.FileInfo, err error) {
	for end := range len(path) + 1 {
		if end < len(path) && path[end] != '/' {
			continue
		}
		at = path[:end]
		info, err = root.Lstat(at)
		if errors.Is(err, fs.ErrNotExist) {
			return "", nil, nil
		}
		if err != nil || !info.IsDir() {
			break
		}
	}
	return at, info, err
}

// readRegular returns the content of a regular file of up to limit bytes. For
// anything else it returns only the info. It never blocks on a FIFO.
func readRegular(root *os.Root, path string, limit int64) ([]byte, fs.FileInfo, error) {
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil, info, err
	}
	content := make([]byte, info.Size())
	n, err := file.ReadAt(content, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return content[:n], info, err
}
