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

// tally adds up sizes, and notes what it could not see.
type tally struct {
	ctx    context.Context
	hidden bool
}

// Measure returns the size of all the areas, and the largest entries of one folder.
// With no folder, the entries are the areas.
func (areas Areas) Measure(ctx context.Context, wire string) (m link.Measured, err error) {
	t := &tally{ctx: ctx}
	if m.Entries = []protocol.DiskEntry{}; wire != "" {
		names, err := areas.split(wire)
		if err != nil {
			return m, err
		}
		if err := within(unix.AT_FDCWD, names, safedir.Reading, func(f *safedir.Folder) error { return t.list(f, wire, &m) }); err != nil {
			return m, explain(wire, err)
		}
	}
	for _, area := range areas {
		size, _ := t.size(unix.AT_FDCWD, area.Dir, 0)
		if m.Total += size; wire == "" {
			keep(&m, protocol.DiskEntry{Path: area.Name, Folder: true, Size: size})
		}
	}
	m.Hidden = t.hidden
	return m, ctx.Err()
}

func (t *tally) list(f *safedir.Folder, wire string, m *link.Measured) error {
	return f.Each(func(name string) error {
		if size, isFolder := t.size(f.FD, name, 1); size > 0 {
			keep(m, protocol.DiskEntry{Path: path.Join(wire, protocol.EncodePath(name)), Folder: isFolder, Size: size})
		}
		return t.ctx.Err()
	})
}

// keep adds an entry, if it is among the largest.
func keep(m *link.Measured, entry protocol.DiskEntry) {
	at, _ := slices.BinarySearchFunc(m.Entries, entry, func(a, b protocol.DiskEntry) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Path, b.Path))
	})
	if m.Entries = slices.Insert(m.Entries, at, entry); len(m.Entries) > protocol.MaxDiskEntries {
		m.Entries, m.More = m.Entries[:protocol.MaxDiskEntries], m.More+1
	}
}

// size is 0 for what is gone. The names of one file share its size.
func (t *tally) size(parent int, name string, depth int) (size int64, folder bool) {
	stat, err := safedir.Lstat(parent, name)
	if err != nil {
		t.missed(err)
		return 0, false
	}
	if size = stat.Blocks * 512; !safedir.IsFolder(stat) {
		return max(size/max(int64(stat.Nlink), 1), protocol.EntryCost), false
	}
	size = max(size, protocol.EntryCost)
	if depth > protocol.MaxDiskDepth {
		t.hidden = true
		return size, true
	}
	// A sandbox cannot have written in another user's folder that it cannot enter.
	if !safedir.IsOurs(stat) && unix.Faccessat(parent, name, unix.X_OK, 0) != nil {
		return size, true
	}
	f, err := safedir.Open(parent, name, stat, safedir.Reading)
	if err != nil {
		if safedir.IsOurs(stat) {
			t.missed(err)
		}
		return size, true
	}
	defer f.Close()
	t.missed(f.Each(func(name string) error {
		inner, _ := t.size(f.FD, name, depth+1)
		size += inner
		return t.ctx.Err()
	}))
	return size, true
}

// missed forgives only what comes of files being deleted and replaced meanwhile.
func (t *tally) missed(err error) {
	if err != nil && !safedir.Vanished(err) {
		t.hidden = true
	}
}
