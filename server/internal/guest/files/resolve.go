//go:build linux

package files

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxLinks is the kernel's own limit on the symlinks in one path.
	maxLinks = 40
	// maxLookups bounds the names that a path and its symlinks add up to.
	maxLookups = 4 * protocol.MaxNesting
)

// trail is the names that lead from the project's folder to something in it.
type trail []string

func (t trail) String() string { return cmp.Or(strings.Join(t, "/"), ".") }

func (t trail) startsWith(start trail) bool {
	return len(t) >= len(start) && slices.Equal(t[:len(start)], start)
}

func split(path string) trail {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

// namesFolder reports whether a path is written as only a folder's can be.
func namesFolder(path string) bool {
	return strings.HasSuffix(path, "/") || strings.HasSuffix(path, "/.")
}

// parse reads a path from the wire.
func parse(wire string) (trail, error) {
	raw := protocol.DecodePath(wire)
	names := split(raw)
	switch {
	case len(raw) > protocol.MaxPath:
		return nil, unix.ENAMETOOLONG
	case strings.Contains(raw, "\x00"):
		return nil, errNUL
	case slices.Contains(names, ".."):
		return nil, errDotDot
	case !path.IsAbs(raw):
		return names, nil
	case names.startsWith(trail{"workspace"}):
		return names[1:], nil
	}
	return nil, errAbsolute
}

// follow spells a trail without symlinks, because os.Root refuses an absolute
// one even when it leads back inside, and a save must replace the target and not
// the link. This protects nothing: the result is still opened through the root.
func (w *Workspace) follow(root *os.Root, ahead trail, followLast bool) (trail, error) {
	var behind trail
	for links, lookups := 0, 0; len(ahead) > 0; lookups++ {
		name := ahead[0]
		ahead = ahead[1:]
		switch {
		case links > maxLinks || lookups > maxLookups:
			return nil, unix.ELOOP
		case len(behind) > protocol.MaxNesting:
			return nil, errTooDeep
		case name == ".." && len(behind) == 0:
			return nil, errLinkEscape
		case name == "..":
			behind = behind[:len(behind)-1]
			continue
		}
		if behind = append(behind, name); len(ahead) == 0 && !followLast {
			break
		}
		target, err := root.Readlink(behind.String())
		if err != nil {
			continue // It is no symlink. Any other cause shows when it is opened.
		}
		links++
		behind, ahead = behind[:len(behind)-1], append(split(target), ahead...)
		if home := split(w.dir); path.IsAbs(target) {
			if !ahead.startsWith(home) {
				return nil, errLinkEscape
			}
			behind, ahead = nil, ahead[len(home):]
		}
	}
	return behind, nil
}

// place is a name in an open folder. It need not exist.
type place struct {
	folder
	// name is "." for the project itself.
	name  string
	trail trail
}

// reach says how to find a place.
type reach struct {
	// through follows a symlink at the end of the path too.
	through bool
	// making makes the folders that are missing, unless that is inside avoid.
	making bool
	avoid  trail
}

// find needs a turn at the disk. The caller closes the place.
func (w *Workspace) find(wire string, how reach) (place, error) {
	names, err := parse(wire)
	if err != nil {
		return place{}, err
	}
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return place{}, err
	}
	defer root.Close()
	if names, err = w.follow(root, names, how.through); err != nil {
		return place{}, err
	}
	parent, name := names, "."
	if last := len(names) - 1; last >= 0 {
		parent, name = names[:last], names[last]
	}
	switch {
	case how.avoid != nil && parent.startsWith(how.avoid):
		return place{}, errIntoItself
	case how.making && isTemporary(name):
		return place{}, errReserved
	}
	file, err := root.OpenFile(parent.String(), folderFlags, 0)
	if how.making && errors.Is(err, unix.ENOENT) {
		if err = root.MkdirAll(parent.String(), 0o777); err == nil {
			file, err = root.OpenFile(parent.String(), folderFlags, 0)
		}
	}
	if _, fromKernel := errors.AsType[unix.Errno](err); err != nil && !fromKernel {
		return place{}, errLinkEscape // The root's own refusal has no exported name.
	} else if err != nil {
		return place{}, err
	}
	return place{folder{file, int(file.Fd())}, name, names}, nil
}

// at runs use on the place that a path names, in one turn at the disk.
func (w *Workspace) at(path string, how reach, use func(place) error) error {
	return explain(path, w.disk(func() error {
		p, err := w.find(path, how)
		if err != nil {
			return err
		}
		defer p.Close()
		return use(p)
	}))
}

// openFolder needs a turn at the disk. The caller closes the folder.
func (w *Workspace) openFolder(path string) (folder, trail, error) {
	p, err := w.find(path, reach{through: true})
	if err != nil {
		return folder{}, nil, err
	}
	defer p.Close()
	f, err := p.enter(p.name)
	return f, p.trail, err
}
