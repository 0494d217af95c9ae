//go:build linux

package files

import (
	"context"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// LastChange finds the most recently changed file that is not ignored. A deletion
// counts as a change to its folder, except in the project's top folder.
func (w *Workspace) LastChange(ctx context.Context, _ *link.LastChange) (link.Change, error) {
	release, err := acquire(ctx, w.searching)
	if err != nil {
		return link.Change{}, err
	}
	defer release()
	var latest int64
	var path string
	_, err = w.walkProject(ctx, func(in folder, names components, _ fs.FileMode) error {
		if slices.Contains(names, "node_modules") {
			return nil // A dev server writes there, even where no .gitignore says so.
		}
		return w.withDisk(func() error {
			var stat unix.Stat_t
			// On a tie, prefer a file to the folder that it was just put in, which is visited first.
			if unix.Fstatat(in.fd, names[len(names)-1], &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Ctim.Nano() >= latest {
				latest, path = stat.Ctim.Nano(), strings.Join(names, "/")
			}
			return nil
		})
	})
	return link.Change{Path: protocol.EncodePath(path), AgeMS: max(time.Since(time.Unix(0, latest)).Milliseconds(), 0)}, err
}
