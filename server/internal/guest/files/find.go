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
	// An index that took minCachedCost or more to build is cached for cacheFactor
	// times as long, so that a large project is not walked at each keystroke.
	minCachedCost = 100 * time.Millisecond
	cacheFactor   = 30
	// looseMatchTTL is how long a cached index may answer a query that no path contains literally.
	looseMatchTTL = time.Second
)

// index lists the files of a project that are not ignored.
type index struct {
	// paths are encoded by protocol.EncodePath, and each ends in a NUL.
	paths     string
	truncated bool
	// changes is the value of Workspace.changes from before the walk.
	changes int64
	made    time.Time
}

// Find returns the paths that best match a query.
func (w *Workspace) Find(ctx context.Context, text string) (protocol.Found, error) {
	query, ok := fuzzy.Parse(strings.TrimPrefix(strings.TrimSpace(text), "/workspace/"))
	if !ok {
		return protocol.Found{}, protocol.Errorf(protocol.CodeInvalid, `"q" must be at most %d characters long`, fuzzy.MaxQuery)
	}
	release, err := acquire(ctx, w.finding)
	if err != nil {
		return protocol.Found{}, err
	}
	defer release()
	if cached := w.index.Load(); cached != nil && cached.changes == w.changes.Load() {
		// If no cached path contains the query, it may name a file that is newer than the index.
		found, err := cached.rank(ctx, query)
		containsQuery := func(path string) bool { return strings.Contains(path, text) }
		recent := time.Since(cached.made) < w.looseMatchTTL
		if err != nil || slices.ContainsFunc(found.Paths, containsQuery) || len(found.Paths) > 0 && recent {
			return found, err
		}
	}
	w.index.Store(nil)
	start := time.Now()
	fresh, err := w.makeIndex(ctx)
	if err != nil {
		return protocol.Found{}, explain("", err)
	}
	if cost := time.Since(start); cost >= w.minCachedCost {
		w.index.Store(fresh)
		time.AfterFunc(min(cacheFactor*cost, freeMemoryDelay-time.Second), w.evictFunc(fresh))
	}
	return fresh.rank(ctx, query)
}

// evictFunc returns a function that drops x from the cache, without itself keeping x in memory.
func (w *Workspace) evictFunc(x *index) func() {
	pointer := weak.Make(x)
	return func() { w.index.CompareAndSwap(pointer.Value(), nil) }
}

func (w *Workspace) makeIndex(ctx context.Context) (x *index, err error) {
	x = &index{changes: w.changes.Load()}
	var paths strings.Builder
	x.truncated, err = w.walkProject(ctx, func(in folder, names components, mode fs.FileMode) error {
		isFile := mode.IsRegular()
		if mode == fs.ModeSymlink {
			_ = w.withDisk(func() error {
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
