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

// components is a path relative to the project's folder, split into its names.
type components []string

func (t components) String() string { return cmp.Or(strings.Join(t, "/"), ".") }

func (t components) startsWith(start components) bool {
	return len(t) >= len(start) && slices.Equal(t[:len(start)], start)
}

func split(path string) components {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

// namesFolder reports whether a path ends in a way that only a folder's path can.
func namesFolder(path string) bool {
	return strings.HasSuffix(path, "/") || strings.HasSuffix(path, "/.")
}

// parse decodes and checks a path that a client sent.
func parse(encoded string) (components, error) {
	raw := protocol.DecodePath(encoded)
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
	case names.startsWith(components{"workspace"}):
		return names[1:], nil
	}
	return nil, errAbsolute
}

// resolveLinks returns a path with its symlinks resolved. os.Root refuses an absolute symlink even
// when it leads back inside, and a save must replace a symlink's target and not the symlink.
// This is not a security check: the result is still opened through the root.
func (w *Workspace) resolveLinks(root *os.Root, remaining components, followLast bool) (components, error) {
	var resolved components
	for links, lookups := 0, 0; len(remaining) > 0; lookups++ {
		name := remaining[0]
		remaining = remaining[1:]
		switch {
		case links > maxLinks || lookups > maxLookups:
			return nil, unix.ELOOP
		case len(resolved) > protocol.MaxNesting:
			return nil, errTooDeep
		case name == ".." && len(resolved) == 0:
			return nil, errLinkEscape
		case name == "..":
			resolved = resolved[:len(resolved)-1]
			continue
		}
		resolved = append(resolved, name)
		if len(remaining) == 0 && !followLast {
			break
		}
		target, err := root.Readlink(resolved.String())
		if err != nil {
			continue // It is not a symlink. Any other error shows when the path is opened.
		}
		links++
		resolved, remaining = resolved[:len(resolved)-1], append(split(target), remaining...)
		if home := split(w.dir); path.IsAbs(target) {
			if !remaining.startsWith(home) {
				return nil, errLinkEscape
			}
			resolved, remaining = nil, remaining[len(home):]
		}
	}
	return resolved, nil
}

// location is a name in an open folder. No file of that name need exist.
type location struct {
	folder
	// name is "." for the project itself.
	name       string
	components components
}

// locateOptions say how to resolve a path to a location.
type locateOptions struct {
	// followLast follows a symlink at the end of the path too.
	followLast bool
	// makeParents creates the folders that are missing. A location inside avoid is refused.
	makeParents bool
	avoid       components
}

// locate resolves a client's path. The caller must hold a disk slot, and must close the location.
func (w *Workspace) locate(encoded string, options locateOptions) (location, error) {
	names, err := parse(encoded)
	if err != nil {
		return location{}, err
	}
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return location{}, err
	}
	defer root.Close()
	names, err = w.resolveLinks(root, names, options.followLast)
	if err != nil {
		return location{}, err
	}
	parent, name := names, "."
	if last := len(names) - 1; last >= 0 {
		parent, name = names[:last], names[last]
	}
	switch {
	case options.avoid != nil && parent.startsWith(options.avoid):
		return location{}, errIntoItself
	case options.makeParents && isTemporary(name):
		return location{}, errReserved
	}
	file, err := root.OpenFile(parent.String(), folderFlags, 0)
	if options.makeParents && errors.Is(err, unix.ENOENT) {
		err = root.MkdirAll(parent.String(), 0o777)
		if err == nil {
			file, err = root.OpenFile(parent.String(), folderFlags, 0)
		}
	}
	if _, fromKernel := errors.AsType[unix.Errno](err); err != nil && !fromKernel {
		return location{}, errLinkEscape // os.Root's error for a path that escapes is not exported.
	}
	if err != nil {
		return location{}, err
	}
	return location{folder{file, int(file.Fd())}, name, names}, nil
}

// withLocation calls use with the location of a path, while it holds a disk slot.
func (w *Workspace) withLocation(path string, options locateOptions, use func(location) error) error {
	return explain(path, w.withDisk(func() error {
		p, err := w.locate(path, options)
		if err != nil {
			return err
		}
		defer p.Close()
		return use(p)
	}))
}

// openFolder opens the folder at a client's path. The caller must hold a disk slot, and must close the folder.
func (w *Workspace) openFolder(path string) (folder, components, error) {
	p, err := w.locate(path, locateOptions{followLast: true})
	if err != nil {
		return folder{}, nil, err
	}
	defer p.Close()
	f, err := p.enter(p.name)
	return f, p.components, err
}
