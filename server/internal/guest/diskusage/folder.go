//go:build linux

// Package diskusage measures and frees what a project takes on the disk.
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

// Area is a folder that counts against the allowance.
type Area struct {
	// Name is its path in a sandbox, and Dir its path here.
	Name, Dir string
}

// Areas are all of a project's.
type Areas []Area

// split returns an area's folder, and then the names that lead from it to a path on the wire.
func (areas Areas) split(wire string) ([]string, error) {
	full := strings.TrimRight(protocol.DecodePath(wire), "/")
	if slices.Contains(strings.Split(full, "/"), "..") || strings.Contains(full, "\x00") {
		return nil, protocol.Errorf(protocol.CodeOutside, `%.200q has ".." or a NUL in it`, wire)
	}
	var names []string
	for _, area := range areas {
		if rest, ok := strings.CutPrefix(path.Clean(full)+"/", area.Name+"/"); ok {
			return append([]string{area.Dir}, strings.FieldsFunc(rest, func(r rune) bool { return r == '/' })...), nil
		}
		names = append(names, area.Name)
	}
	return nil, protocol.Errorf(protocol.CodeOutside, "%.200q is not under %s", wire, strings.Join(names, " or "))
}

// within runs work in the folder that some names lead to.
func within(parent int, names []string, rights uint32, work func(*safedir.Folder) error) error {
	passing := uint32(safedir.Reading)
	if len(names) == 1 {
		passing = rights
	}
	f, err := safedir.Enter(parent, names[0], passing)
	if err != nil {
		return err
	}
	defer f.Close()
	if len(names) == 1 {
		return work(f)
	}
	return within(f.FD, names[1:], rights, work)
}

func explain(wire string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return protocol.Errorf(protocol.CodeNotFound, "%.200q does not exist", wire)
	case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return protocol.Errorf(protocol.CodeInvalid, "%.200q leads through a file or a symlink", wire)
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return protocol.Errorf(protocol.CodeForbidden, "%.200q is or holds something that belongs to another user: delete that on the host", wire)
	}
	return protocol.Errorf(protocol.CodeUnavailable, "%.200q: %v", wire, err)
}
