//go:build linux

package files

import (
	"context"
	"io/fs"
	"slices"
	"strings"
	"time"
	"weak"

	"github.com/carrel-dev/carrel/server/internal/guest/files/fuzzy"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxIndex bounds the bytes of all the paths that Find looks at.
	maxIndex = 24 << 20
	// An index that took cheapIndex or more to make serves for indexShare
	// times as long, so that a large project is not walked for each key.
	cheapIndex = 100 * time.Millisecond
	indexShare = 30
	// trustIndex is how long one also serves for a query that it matches loosely.
	trustIndex = time.Second
)

// index is the paths in a project that are not ignored.
type index struct {
	// paths are in the wire's form, and each ends in a NUL.
	paths     string
	truncated bool
	// changes is the workspace's count from before the walk.
	changes int64
	made    time.Time
}

// Find returns the paths that best match a query.
func (w *Workspace) Find(ctx context.Context, text string) (protocol.Found, error) {
	query, ok := fuzzy.Parse(strings.TrimPrefix(strings.TrimSpace(text), "/workspace/"))
	if !ok {
		return protocol.Found{}, protocol.Errorf(protocol.CodeInvalid, `"q" must be at most %d characters long`, fuzzy.MaxQuery)
	}
	leave, err := enter(ctx, w.finding)
	if err != nil {
		return protocol.Found{}, err
	}
	defer leave()
	if kept := w.index.Load(); kept != nil && kept.changes == w.changes.Load() {
		// What is in no path may be the name of a file that is newer.
		found, err := kept.rank(ctx, query)
		spelled := func(path string) bool { return strings.Contains(path, text) }
		if err != nil || slices.ContainsFunc(found.Paths, spelled) || len(found.Paths) > 0 && time.Since(kept.made) < w.trustIndex {
			return found, err
		}
	}
	w.index.Store(nil)
	start := time.Now()
	fresh, err := w.makeIndex(ctx)
	if err != nil {
		return protocol.Found{}, explain("", err)
	}
	if cost := time.Since(start); cost >= w.cheapIndex {
		w.index.Store(fresh)
		time.AfterFunc(min(indexShare*cost, restTime-time.Second), w.forgetter(fresh))
	}
	return fresh.rank(ctx, query)
}

// forgetter returns what drops an index, and does not itself keep it in memory.
func (w *Workspace) forgetter(x *index) func() {
	held := weak.Make(x)
	return func() { w.index.CompareAndSwap(held.Value(), nil) }
}

func (w *Workspace) makeIndex(ctx context.Context) (x *index, err error) {
	x = &index{changes: w.changes.Load()}
	var paths strings.Builder
	x.truncated, err = w.walkProject(ctx, func(in folder, names trail, mode fs.FileMode) error {
		isFile := mode.IsRegular()
		if mode == fs.ModeSymlink {
			_ = w.disk(func() error {
				isFile = w.describe(in, names, mode).Kind == protocol.KindFile
				return nil
			})
		}
		if !isFile {
			return nil
		}
		if path := names.String(); paths.Len()+len(path) > maxIndex {
			return fs.SkipAll
		} else if len(path) <= protocol.MaxPath {
			paths.WriteString(protocol.EncodePath(path))
			paths.WriteByte(0)
		}
		return nil
	})
	x.paths, x.made = paths.String(), time.Now()
	return x, err
}

func (x *index) rank(ctx context.Context, query *fuzzy.Query) (protocol.Found, error) {
	ranking := query.Rank(protocol.MaxFound)
	for rest := x.paths; rest != "" && ctx.Err() == nil; {
		var path string
		path, rest, _ = strings.Cut(rest, "\x00")
		ranking.Add(path)
	}
	best, more := ranking.Best()
	return protocol.Found{Paths: best, Truncated: more || x.truncated}, ctx.Err()
}
