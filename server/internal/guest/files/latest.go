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

// LastChange finds the file that changed last, of those that are not ignored. A deletion
// counts as a change to its folder, unless that is the project's own.
func (w *Workspace) LastChange(ctx context.Context, _ *link.LastChange) (link.Change, error) {
	leave, err := enter(ctx, w.searching)
	if err != nil {
		return link.Change{}, err
	}
	defer leave()
	var latest int64
	var path string
	_, err = w.walkProject(ctx, func(in folder, names trail, _ fs.FileMode) error {
		if slices.Contains(names, "node_modules") {
			return nil // A dev server writes there, even where no .gitignore says so.
		}
		return w.disk(func() error {
			var stat unix.Stat_t
			// Of a folder and the file that was just put in it, the file says more.
			if unix.Fstatat(in.fd, names[len(names)-1], &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Ctim.Nano() >= latest {
				latest, path = stat.Ctim.Nano(), strings.Join(names, "/")
			}
			return nil
		})
	})
	return link.Change{Path: protocol.EncodePath(path), AgeMS: max(time.Since(time.Unix(0, latest)).Milliseconds(), 0)}, err
}
