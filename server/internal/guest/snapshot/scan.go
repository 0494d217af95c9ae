//go:build linux

// Package snapshot is the guest's side of checkpoints. It keeps nothing between requests,
// and is told of no checkpoint's content, but in a helper that restores one.
package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/files/ignore"
	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Project is the folder that checkpoints are of.
type Project struct {
	Dir string
	// Lend lets it change modes for a moment, to read what its owner may not. Running
	// programs would notice that.
	Lend bool
}

func (p Project) reading() uint32 {
	if p.Lend {
		return safedir.Reading
	}
	return safedir.AsItIs
}

var (
	errCrowded     = fmt.Errorf("it has more than %d entries, or their names take over %d MiB", tree.MaxFolder, tree.MaxListed>>20)
	errAllExcluded = errors.New("all in it can be rebuilt")
)

type scan struct {
	ctx     context.Context
	rights  uint32
	cover   *cover
	maxFile int64
	// settled is the latest time of change, in nanoseconds, that gets a stamp.
	settled int64
	known   map[string]bool
	out     io.Writer
	outErr  error
	room    int // for more entries
	bytes   int // for more listings, whether they are written or not
	buf     []byte
}

// Scan reads the paths to include and the known digests, and writes each folder that has another.
func (p Project) Scan(ctx context.Context, request *link.ScanTree, in io.Reader, out io.Writer) error {
	s := &scan{
		ctx: ctx, rights: p.reading(), maxFile: request.MaxFile, out: out, room: tree.MaxEntries, bytes: tree.MaxListed, known: map[string]bool{},
	}
	texts := tree.NewReader(in)
	var include []string
	for len(include) < request.Include && texts.Err == nil {
		include = append(include, texts.Path())
	}
	for texts.More() {
		s.known[texts.Text(tree.DigestSize)] = true
	}
	if texts.Err != nil {
		return texts.Err
	}
	s.cover = newCover(p.Dir, request, include)
	s.settled = time.Now().Add(-time.Duration(request.SettleMS) * time.Millisecond).UnixNano()
	root, err := safedir.Enter(unix.AT_FDCWD, p.Dir, s.rights)
	if err == nil {
		defer root.Close()
		_, err = s.folder(root, "", nil, standing{rules: new(ignore.Rules)})
	}
	if err != nil {
		return protocol.Errorf(protocol.CodeConflict, "the project's folder cannot be read: %v", err)
	}
	return errors.Join(s.outErr, ctx.Err())
}

// names returns those in a folder, in order, and counts them against the limits.
func (s *scan) names(f *safedir.Folder, path string) (names []string, err error) {
	size := len(path) + tree.Overhead
	err = f.Each(func(name string) error {
		if names, size = append(names, name), size+len(name)+tree.Overhead; len(names) > min(s.room, tree.MaxFolder) || size > s.bytes {
			return errCrowded
		}
		return nil
	})
	if err != nil {
		return nil, err
	} else if size > s.bytes {
		return nil, errCrowded
	}
	// A listing repeats a name that is removed and made again meanwhile.
	slices.Sort(names)
	names = slices.Compact(names)
	s.room, s.bytes = s.room-len(names), s.bytes-size
	return names, nil
}

// subfolder is an entry that has yet to be walked.
type subfolder struct {
	index int
	standing
}

// folder returns its digest. It fails only before it has written anything.
func (s *scan) folder(f *safedir.Folder, path string, trail []string, here standing) (string, error) {
	names, err := s.names(f, path)
	if err != nil {
		return "", err
	}
	here = s.cover.enter(here, path, len(trail), names)
	entries, hash, settled := make([]tree.Entry, len(names)), sha256.New(), true
	trail = append(slices.Clip(trail), "")
	var subfolders []subfolder
	for i, name := range names {
		trail[len(trail)-1] = name
		var inner standing
		if entries[i], inner = s.entry(f, path, trail, here); entries[i].Kind == tree.Dir {
			subfolders = append(subfolders, subfolder{i, inner})
		}
		settled = settled && (entries[i].Kind != tree.File || entries[i].Stamp != 0)
	}
	// Output comes last, so that it cannot crowd out source.
	slices.SortStableFunc(subfolders, func(a, b subfolder) int { return cmp.Compare(a.rank, b.rank) })
	for _, sub := range subfolders {
		if s.outErr != nil || s.ctx.Err() != nil {
			return "", nil
		}
		trail[len(trail)-1] = names[sub.index]
		digest, err := s.subfolder(f, path, trail, sub.standing)
		if err != nil {
			entries[sub.index] = failed(names[sub.index], sub.rank, err)
		}
		_, _ = io.WriteString(hash, digest)
		settled = settled && (digest != "" || err != nil)
	}
	entries = slices.DeleteFunc(entries, func(e tree.Entry) bool { return e.Kind == 0 })
	wanted := func(e tree.Entry) bool { return e.Kind != tree.Skipped || e.Text != string(protocol.SkipExcluded) }
	if here.rebuildable && !slices.ContainsFunc(entries, wanted) && !s.cover.include.touches(path) {
		return "", errAllExcluded
	}
	listing := tree.Folder{Path: path, Mode: f.Mode, Entries: entries}
	if settled {
		s.buf = listing.Append(s.buf[:0])
		hash.Write(s.buf)
		listing.Digest = string(hash.Sum(nil)[:tree.DigestSize])
	}
	if (!settled || !s.known[listing.Digest]) && s.outErr == nil {
		s.buf = listing.Append(s.buf[:0])
		_, s.outErr = s.out.Write(s.buf)
	}
	return listing.Digest, nil
}

func (s *scan) subfolder(in *safedir.Folder, path string, trail []string, here standing) (digest string, err error) {
	name := trail[len(trail)-1]
	inner, err := safedir.Enter(in.FD, name, s.rights)
	if err != nil {
		return "", err
	}
	defer inner.Close()
	return s.folder(inner, tree.Join(path, name), trail, here)
}

func skipped(name string, rank tree.Rank, reason protocol.SkipReason) tree.Entry {
	return tree.Entry{Name: name, Kind: tree.Skipped, Text: string(reason), Rank: rank}
}

// failed has no kind for what is no longer there.
func failed(name string, rank tree.Rank, err error) tree.Entry {
	switch {
	case safedir.Vanished(err):
		return tree.Entry{}
	case errors.Is(err, errAllExcluded):
		return skipped(name, rank, protocol.SkipExcluded)
	case errors.Is(err, errCrowded):
		return skipped(name, rank, protocol.SkipCrowded)
	}
	return skipped(name, rank, protocol.SkipUnreadable)
}

// entry describes the last name of trail.
func (s *scan) entry(in *safedir.Folder, path string, trail []string, above standing) (tree.Entry, standing) {
	var stat unix.Stat_t
	name := trail[len(trail)-1]
	if err := unix.Fstatat(in.FD, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return failed(name, above.rank, err), above
	}
	kind := stat.Mode & unix.S_IFMT
	its, covered := s.cover.judge(above, path, trail, kind == unix.S_IFDIR)
	e := tree.Entry{Name: name, Kind: tree.Dir}
	switch {
	case !covered:
		e = skipped(name, its.rank, protocol.SkipExcluded)
	case kind == unix.S_IFREG && stat.Size > s.maxFile:
		e = skipped(name, its.rank, protocol.SkipLarge)
		e.Stamp = s.stamp(&stat)
	case kind == unix.S_IFREG:
		e = tree.Entry{Name: name, Kind: tree.File, Mode: stat.Mode & tree.ModeBits, Size: stat.Size, Stamp: s.stamp(&stat), Rank: its.rank}
	case kind == unix.S_IFLNK:
		e = s.symlink(in, name, its.rank)
	case kind != unix.S_IFDIR:
		e = skipped(name, its.rank, protocol.SkipSpecial)
	case len(trail) > protocol.MaxNesting || len(path)+1+len(name) > protocol.MaxPath:
		e = skipped(name, its.rank, protocol.SkipDeep)
	}
	return e, its
}

func (s *scan) symlink(in *safedir.Folder, name string, rank tree.Rank) tree.Entry {
	target := make([]byte, protocol.MaxPath)
	n, err := unix.Readlinkat(in.FD, name, target)
	if err == nil && n == 0 {
		err = unix.EINVAL
	} else if n > s.bytes {
		err = errCrowded
	}
	if err != nil {
		return failed(name, rank, err)
	}
	s.bytes -= n
	return tree.Entry{Name: name, Kind: tree.Symlink, Text: string(target[:n])}
}

// stamp rests on the time of change, which no program can set.
func (s *scan) stamp(stat *unix.Stat_t) uint64 {
	if stat.Ctim.Nano() > s.settled {
		return 0
	}
	const odd = 0x9e3779b97f4a7c15
	return max((stat.Ino*odd+uint64(stat.Mtim.Nano()))*odd+uint64(stat.Ctim.Nano()), 1)
}
