//go:build linux

// Package diskusage measures and frees the disk space that a project uses.
package diskusage

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Area is a folder that counts against the project's disk limit.
type Area struct {
	// Name is the folder's path in a sandbox, and Dir is its path in this container.
	Name, Dir string
}

// Areas are all the areas of one project.
type Areas []Area

// split turns a path as the protocol encodes it into its area's Dir, followed by the names that lead from there to the path.
func (areas Areas) split(encodedPath string) ([]string, error) {
	full := strings.TrimRight(protocol.DecodePath(encodedPath), "/")
	if slices.Contains(strings.Split(full, "/"), "..") || strings.Contains(full, "\x00") {
		return nil, protocol.Errorf(protocol.CodeOutside, `%.200q has ".." or a NUL in it`, encodedPath)
	}
	var names []string
	for _, area := range areas {
		if rest, ok := strings.CutPrefix(path.Clean(full)+"/", area.Name+"/"); ok {
			return append([]string{area.Dir}, strings.FieldsFunc(rest, func(r rune) bool { return r == '/' })...), nil
		}
		names = append(names, area.Name)
	}
	return nil, protocol.Errorf(protocol.CodeOutside, "%.200q is not under %s", encodedPath, strings.Join(names, " or "))
}

// within opens each of names in turn, starting from parent, and runs work in the last folder, with rights granted on it.
func within(parent int, names []string, rights uint32, work func(*safedir.Folder) error) error {
	granted := uint32(safedir.GrantRead)
	if len(names) == 1 {
		granted = rights
	}
	f, err := safedir.Enter(parent, names[0], granted)
	if err != nil {
		return err
	}
	defer f.Close()
	if len(names) == 1 {
		return work(f)
	}
	return within(f.FD, names[1:], rights, work)
}

func explain(encodedPath string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return protocol.Errorf(protocol.CodeNotFound, "%.200q does not exist", encodedPath)
	case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return protocol.Errorf(protocol.CodeInvalid, "%.200q leads through a file or a symlink", encodedPath)
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return protocol.Errorf(protocol.CodeForbidden,
			"%.200q is or holds something that belongs to another user: delete that on the host", encodedPath)
	}
	return protocol.Errorf(protocol.CodeUnavailable, "%.200q: %v", encodedPath, err)
}
