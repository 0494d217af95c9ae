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

// pathOf returns a client's path as git has it. Each path has one spelling, so
// that none can stand for the whole project.
func pathOf(written string) (string, error) {
	path := strings.TrimPrefix(protocol.DecodePath(written), "/workspace/")
	for name := range strings.SplitSeq(path, "/") {
		switch {
		case name == "..":
			return "", protocol.Errorf(protocol.CodeOutside, `The path %.200q has a "..", which could lead out of the project.`, written)
		case name == "", name == ".", strings.EqualFold(name, ".git"), strings.Contains(name, "\x00"):
			return "", protocol.Errorf(protocol.CodeInvalid, "%.200q is not the path of a file that git can track. Write it as the status does.", written)
		}
	}
	return path, nil
}

// list writes paths as git reads them with -z.
func list(paths []string) []byte { return []byte(strings.Join(paths, "\x00") + "\x00") }

// find returns the first thing on the way to path that is not a folder, or else
// what is at path. Like git, it follows no symlink. With nothing there, at is "".
func find(root *os.Root, path string) (at string, info fs.FileInfo, err error) {
	for end := range len(path) + 1 {
		if end < len(path) && path[end] != '/' {
			continue
		}
		at = path[:end]
		if info, err = root.Lstat(at); errors.Is(err, fs.ErrNotExist) {
			return "", nil, nil
		} else if err != nil || !info.IsDir() {
			break
		}
	}
	return at, info, err
}

// readRegular returns the content of a regular file of up to limit bytes. Of
// anything else it returns the info alone, and it never waits for a FIFO.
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
