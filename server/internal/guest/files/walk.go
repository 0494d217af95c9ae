//go:build linux

package files

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/files/ignore"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxHeld bounds the entries that a walk holds, of a folder and those above it.
const maxHeld = 250_000

var errCrowded = fault{protocol.CodeTooLarge, "has more than 250,000 entries"}

// walker goes through a folder in order of path, and follows no symlink.
type walker struct {
	w   *Workspace
	ctx context.Context
	// visit gets each entry and its open folder, outside any turn at the disk.
	// It must not keep names, and may return fs.SkipAll.
	visit func(in folder, names trail, mode fs.FileMode) error
	// missed gets each folder that was not read in full. An error ends the walk.
	missed func(names trail, cause error) error
}

// walkProject visits all but .git and what is ignored, and reports whether it
// left out anything else.
func (w *Workspace) walkProject(ctx context.Context, visit func(folder, trail, fs.FileMode) error) (truncated bool, err error) {
	defer w.worked()
	k := walker{w, ctx, visit, func(trail, error) error {
		truncated = true
		return nil
	}}
	err = k.from("", new(ignore.Rules))
	if errors.Is(err, fs.SkipAll) {
		return true, nil
	}
	return truncated, err
}

// from walks the folder at path, with names relative to it. With nil rules it
// leaves out nothing.
func (k walker) from(path string, rules *ignore.Rules) error {
	return k.walk(func() (folder, error) {
		f, _, err := k.w.openFolder(path)
		return f, err
	}, nil, rules, maxHeld)
}

func (k walker) walk(open func() (folder, error), names trail, rules *ignore.Rules, room int) error {
	var f folder
	var entries []fs.DirEntry
	err := k.w.disk(func() (err error) {
		if len(names) > protocol.MaxNesting {
			return errTooDeep
		} else if f, err = open(); err != nil {
			return err
		}
		var more bool
		if entries, more, err = f.entries(room); more {
			err = errCrowded
		}
		if rules != nil && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), ".git") }) {
			rules = f.withRules(rules, len(names))
		}
		return err
	})
	if f.File != nil {
		defer k.w.release(f.Close)
	} else if len(names) == 0 {
		return err
	}
	if err != nil && !vanished(err) {
		if err := k.missed(names, err); err != nil {
			return err
		}
	}
	slices.SortFunc(entries, inPathOrder)
	child := append(slices.Clip(names), "")
	for _, entry := range entries {
		if err := k.ctx.Err(); err != nil {
			return err
		}
		name := entry.Name()
		if child[len(names)] = name; rules != nil && (name == ".git" || rules.Match(child, entry.IsDir())) {
			continue
		}
		err := k.visit(f, child, entry.Type())
		if err == nil && entry.IsDir() {
			err = k.walk(func() (folder, error) { return f.enter(name) }, child, rules, room-len(entries))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// vanished reports whether an entry went, or became something else, after it
// was listed.
func vanished(err error) bool {
	return slices.ContainsFunc([]error{unix.ENOENT, unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENXIO, errSpecial},
		func(cause error) bool { return errors.Is(err, cause) })
}

// inPathOrder compares names as if a folder's ended in a slash.
func inPathOrder(a, b fs.DirEntry) int {
	shared := min(len(a.Name()), len(b.Name()))
	after := func(e fs.DirEntry) byte {
		if len(e.Name()) > shared {
			return e.Name()[shared]
		} else if e.IsDir() {
			return '/'
		}
		return 0
	}
	return cmp.Or(strings.Compare(a.Name()[:shared], b.Name()[:shared]), cmp.Compare(after(a), after(b)))
}

// enter waits for room among those who share a limit.
func enter(ctx context.Context, limit chan struct{}) (leave func(), err error) {
	select {
	case limit <- struct{}{}:
		return func() { <-limit }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
