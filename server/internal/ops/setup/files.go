package setup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/carrel-dev/carrel/server/internal/base/atomicfile"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// Action is what a run does with a file.
type Action string

// The actions.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	// Kept leaves the operator's edits, in a file that setup has no change for.
	Kept Action = "kept"
	// Replaced moves the operator's edited file aside, to NAME.old.
	Replaced Action = "replaced"
)

type access struct {
	uid, gid int
	mode     fs.FileMode
}

var forRoot = access{mode: 0o600}

// A service reads its files by its group, and so can change none of them.
func (s site) forServer() access  { return access{gid: s.UID, mode: 0o640} }
func (s site) forTraefik() access { return access{gid: s.traefikUID(), mode: 0o640} }

type file struct {
	name string
	// content is what the file will hold after the run. before is what it holds now.
	content, before []byte
	access          access
	action          Action
}

// compare decides the action for a file that may be overwritten.
func (f *file) compare(dir string) (err error) {
	f.before, err = readFile(filepath.Join(dir, f.name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f.action, err = Created, nil
	case bytes.Equal(f.before, f.content):
		f.action = Unchanged
	default:
		f.action = Updated
	}
	return err
}

// respectEdits revises the action, given the digest of what setup last made.
func (f *file) respectEdits(made string) {
	switch {
	case f.action != Updated || digest(f.before) == made:
	case digest(f.content) == made:
		f.action, f.content = Kept, f.before
	default:
		f.action = Replaced
	}
}

type folder struct {
	path string
	access
}

// folders lists the folders that Compose mounts, parents first.
func (s site) folders() []folder {
	traverseOnly := access{mode: 0o711}
	return []folder{
		{s.Dir, access{mode: 0o755}},
		{filepath.Join(s.Dir, traefikDir), access{gid: s.traefikUID(), mode: 0o750}},
		{s.DataDir, traverseOnly},
		{filepath.Join(s.DataDir, spec.LinksFolder), traverseOnly},
		{filepath.Join(s.DataDir, spec.RunFolder), traverseOnly},
		{filepath.Join(s.DataDir, spec.StateFolder), access{s.UID, s.UID, 0o700}},
		{filepath.Join(s.DataDir, "acme"), access{s.traefikUID(), s.traefikUID(), 0o700}},
	}
}

// checkAncestors refuses a path that anyone but root or this user could replace: root will run what the settings
// say, and mount what is in the data folder.
func checkAncestors(path string) error {
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		info, err := os.Lstat(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		sticky := dir != path && info.Mode()&fs.ModeSticky != 0
		switch uid := ownerOf(info); {
		case !info.IsDir():
			return fmt.Errorf("%s is a symlink or a file: name the real folder", dir)
		case uid != 0 && uid != os.Geteuid() || info.Mode()&0o022 != 0 && !sticky:
			return fmt.Errorf("others than root can write in %s: fix its owner and mode, or choose a folder other than %s", dir, path)
		}
	}
	return nil
}

// checkOurs refuses a folder that is in use for something else, since setup would change its mode and mount it in
// the services. A folder is Carrel's if it is empty or holds one of the names in marks.
func checkOurs(path string, marks ...string) error {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" })
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return slices.Contains(marks, e.Name()) }) {
		return fmt.Errorf("%s holds files that are not Carrel's, such as %q: move them, or choose a new folder", path, entries[0].Name())
	}
	return nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// disk writes with owners and modes that no umask changes.
type disk struct {
	chown func(path string, uid, gid int) error
}

func (d disk) setAccess(path string, a access) error {
	return errors.Join(d.chown(path, a.uid, a.gid), os.Chmod(path, a.mode))
}

func (d disk) makeFolder(f folder) error {
	if _, err := os.Lstat(filepath.Dir(f.path)); errors.Is(err, fs.ErrNotExist) {
		if err := d.makeFolder(folder{filepath.Dir(f.path), access{mode: 0o755}}); err != nil {
			return err
		}
	}
	if err := os.Mkdir(f.path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return d.setAccess(f.path, f.access)
}

func (d disk) apply(dir string, f *file) error {
	path := filepath.Join(dir, f.name)
	switch f.action {
	case Unchanged, Kept:
		return d.setAccess(path, f.access)
	case Replaced:
		if err := d.write(path+".old", f.before, forRoot); err != nil {
			return err
		}
	}
	return d.write(path, f.content, f.access)
}

// write replaces a file atomically. The new file is private until it has its owner and mode.
func (d disk) write(path string, content []byte, a access) error {
	if err := atomicfile.Write(path, content, atomicfile.Options{}); err != nil {
		return err
	}
	return d.setAccess(path, a)
}
