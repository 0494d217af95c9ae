//go:build linux

package diskusage

import (
	"cmp"
	"context"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// sizer adds up sizes. It sets hidden if there is anything that it could not measure.
type sizer struct {
	ctx    context.Context
	hidden bool
}

// Measure returns the total size of the areas, and the largest entries of one folder.
// If the folder's path is empty, the entries are the areas.
func (areas Areas) Measure(ctx context.Context, encodedPath string) (m link.Measured, err error) {
	s := &sizer{ctx: ctx}
	m.Entries = []protocol.DiskEntry{}
	if encodedPath != "" {
		names, err := areas.split(encodedPath)
		if err != nil {
			return m, err
		}
		err = within(unix.AT_FDCWD, names, safedir.GrantRead, func(f *safedir.Folder) error { return s.list(f, encodedPath, &m) })
		if err != nil {
			return m, explain(encodedPath, err)
		}
	}
	for _, area := range areas {
		size, _ := s.size(unix.AT_FDCWD, area.Dir, 0)
		m.Total += size
		if encodedPath == "" {
			addIfLarge(&m, protocol.DiskEntry{Path: area.Name, Folder: true, Size: size})
		}
	}
	m.Hidden = s.hidden
	return m, ctx.Err()
}

func (s *sizer) list(f *safedir.Folder, encodedPath string, m *link.Measured) error {
	return f.Each(func(name string) error {
		if size, isFolder := s.size(f.FD, name, 1); size > 0 {
			addIfLarge(m, protocol.DiskEntry{Path: path.Join(encodedPath, protocol.EncodePath(name)), Folder: isFolder, Size: size})
		}
		return s.ctx.Err()
	})
}

// addIfLarge adds an entry to m if it is among the largest.
func addIfLarge(m *link.Measured, entry protocol.DiskEntry) {
	at, _ := slices.BinarySearchFunc(m.Entries, entry, func(a, b protocol.DiskEntry) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Path, b.Path))
	})
	m.Entries = slices.Insert(m.Entries, at, entry)
	if len(m.Entries) > protocol.MaxDiskEntries {
		m.Entries, m.More = m.Entries[:protocol.MaxDiskEntries], m.More+1
	}
}

// size returns the disk usage of a file or tree, or 0 if it is gone. A file's size is divided among its hard links.
func (s *sizer) size(parent int, name string, depth int) (size int64, folder bool) {
	stat, err := safedir.Lstat(parent, name)
	if err != nil {
		s.noteError(err)
		return 0, false
	}
	size = stat.Blocks * 512
	if !safedir.IsFolder(stat) {
		return max(size/max(int64(stat.Nlink), 1), protocol.EntryCost), false
	}
	size = max(size, protocol.EntryCost)
	if depth > protocol.MaxDiskDepth {
		s.hidden = true
		return size, true
	}
	// A sandbox cannot have written in another user's folder that it cannot enter.
	if !safedir.IsOurs(stat) && unix.Faccessat(parent, name, unix.X_OK, 0) != nil {
		return size, true
	}
	f, err := safedir.Open(parent, name, stat, safedir.GrantRead)
	if err != nil {
		if safedir.IsOurs(stat) {
			s.noteError(err)
		}
		return size, true
	}
	defer f.Close()
	s.noteError(f.Each(func(name string) error {
		inner, _ := s.size(f.FD, name, depth+1)
		size += inner
		return s.ctx.Err()
	}))
	return size, true
}

// noteError marks the total as incomplete, unless err only means that a file was deleted or replaced concurrently.
func (s *sizer) noteError(err error) {
	if err != nil && !safedir.Vanished(err) {
		s.hidden = true
	}
}
