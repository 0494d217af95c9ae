package backup

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/project/checkpoint"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// checkpointsOf returns the path of a project's checkpoint database, relative to the state folder.
func checkpointsOf(project string) string { return path.Join(checkpoint.Folder, project+".db") }

func isCheckpoints(name string) bool {
	project := strings.TrimSuffix(path.Base(name), ".db")
	return validProjectID.MatchString(project) && name == checkpointsOf(project)
}

// checkpoints adds a consistent copy of a project's checkpoint database, if it has one.
func (w *writer) checkpoints(state *os.Root, project string) error {
	file := checkpointsOf(project)
	name := path.Join(spec.StateFolder, file)
	// The root refuses a symlink that leads out of the state folder.
	info, err := state.Lstat(file)
	if err != nil {
		return w.skip(name, err)
	}
	if !info.Mode().IsRegular() {
		return w.skip(name, errors.New("it is not a file"))
	}
	header := headerOf(name, tar.TypeReg, info)
	begun := false
	err = store.CopyPages(w.ctx, filepath.Join(state.Name(), file), func(size int64) (io.Writer, error) {
		header.Size, begun = size, true
		return w.tar, w.tar.WriteHeader(header)
	})
	switch {
	case err == nil:
		w.Files, w.Bytes = w.Files+1, w.Bytes+header.Size
		return nil
	case begun || w.ctx.Err() != nil:
		return fmt.Errorf("copying %s: %w", name, err)
	}
	if _, gone := state.Lstat(file); errors.Is(gone, fs.ErrNotExist) {
		return nil
	}
	return w.skip(name, err)
}
