package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/config"
)

// toolsTree is the archive's name for tools.dir.
const toolsTree = "tools"

// toolsEntries are what Carrel keeps in tools.dir. The operator may keep other things there.
var toolsEntries = []string{"packs", "policy.yaml", "trusted"}

// toolsInState reports whether tools.dir lies in the state folder, as it does by default, and returns its path
// relative to that folder.
func toolsInState(cfg config.Config) (string, bool) {
	return strings.CutPrefix(cfg.ToolsDir(), cfg.StateDir()+"/")
}

// openTools opens tools.dir. If that is in the state folder, which the server can write, no symlink is followed
// out of it.
func openTools(cfg config.Config, state *os.Root) (*os.Root, error) {
	if inner, inState := toolsInState(cfg); inState {
		return state.OpenRoot(inner + "/.")
	}
	return os.OpenRoot(cfg.ToolsDir())
}

// tools adds the packs, the keys that may sign them, and the policy.
func (w *writer) tools(cfg config.Config, state *os.Root) error {
	dir, err := openTools(cfg, state)
	if err != nil {
		return w.skip(toolsTree, err)
	}
	defer dir.Close()
	info, err := dir.Stat(".")
	if err != nil {
		return w.skip(toolsTree, err)
	}
	w.linked, w.excess = map[inode]archivedFile{}, 0
	err = w.folderHeader(toolsTree, info)
	for i := 0; i < len(toolsEntries) && err == nil; i++ {
		err = w.entry(dir, &archivePath{&archivePath{name: toolsTree}, toolsEntries[i]}, 1)
	}
	return err
}

// prepareTools returns tools.dir, once it is known to be writable, or nil if the archive holds no tools.
func (s *stage) prepareTools(cfg config.Config, state *os.Root) (dir *os.Root, err error) {
	if !s.hasTools {
		return nil, nil
	}
	inner, inState := toolsInState(cfg)
	dir, err = openTools(cfg, state)
	if errors.Is(err, fs.ErrNotExist) {
		if inState {
			err = makeFolder(state, inner)
		} else {
			const mode = 0o755 // The server must be able to read the folder.
			err = errors.Join(os.MkdirAll(cfg.ToolsDir(), mode), os.Chmod(cfg.ToolsDir(), mode))
		}
		if err == nil {
			dir, err = openTools(cfg, state)
		}
	}
	if err == nil {
		if err = errors.Join(dir.Mkdir(s.name, 0o700), dir.Remove(s.name)); err != nil {
			_ = dir.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was changed, because tools.dir (%s) cannot be written: %w", cfg.ToolsDir(), err)
	}
	return dir, nil
}

// installTools copies one of toolsEntries from the stage, if it is there.
func (s *stage) installTools(dir *os.Root, entry string, owner func(fs.FileInfo) (uid, gid int)) error {
	staged, err := os.OpenRoot(s.dir(toolsTree))
	if err != nil {
		return err
	}
	defer staged.Close()
	if _, err := staged.Lstat(entry); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return copyStaged(staged, dir, entry, owner)
}

func copyStaged(from, to *os.Root, name string, owner func(fs.FileInfo) (uid, gid int)) error {
	info, err := from.Lstat(name)
	if err != nil {
		return err
	}
	uid, gid := owner(info)
	switch {
	case info.Mode().IsRegular():
		return copyFile(filepath.Join(from.Name(), name), to, name, info.Mode().Perm(), uid, gid)
	case !info.IsDir():
		target, err := from.Readlink(name)
		if err != nil {
			return err
		}
		return errors.Join(to.Symlink(target, name), to.Lchown(name, uid, gid))
	}
	children, err := os.ReadDir(filepath.Join(from.Name(), name))
	if err == nil {
		err = to.Mkdir(name, 0o700)
	}
	for i := 0; i < len(children) && err == nil; i++ {
		err = copyStaged(from, to, path.Join(name, children[i].Name()), owner)
	}
	if err != nil {
		return err
	}
	return errors.Join(to.Chmod(name, info.Mode().Perm()), to.Lchown(name, uid, gid))
}
