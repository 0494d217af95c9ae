//go:build linux

// Package snapshot is the guest's side of checkpoints. It keeps nothing between requests,
// and is told of no checkpoint's content, but in a helper that restores one.
package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/files/ignore"
	"github.com/carrel-dev/carrel/server/internal/guest/owned"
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
		return owned.Reading
	}
	return owned.AsItIs
}

var errCrowded = fmt.Errorf("it has more than %d entries, or their names take over %d MiB", tree.MaxFolder, tree.MaxListed>>20)

type scan struct {
	ctx     context.Context
	rights  uint32
	exclude *ignore.Rules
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

// Scan reads the known digests, and writes each folder that has another.
func (p Project) Scan(ctx context.Context, request *link.ScanTree, in io.Reader, out io.Writer) error {
	s := &scan{
		ctx: ctx, rights: p.reading(), maxFile: request.MaxFile, out: out, room: tree.MaxEntries, bytes: tree.MaxListed, known: map[string]bool{},
		exclude: new(ignore.Rules).With(0, []byte(strings.Join(request.Exclude, "\n"))),
	}
	digests := tree.NewReader(in)
	for digests.More() {
		s.known[digests.Text(tree.DigestSize)] = true
	}
	if digests.Err != nil {
		return digests.Err
	}
	s.settled = time.Now().Add(-time.Duration(request.SettleMS) * time.Millisecond).UnixNano()
	root, err := owned.Enter(unix.AT_FDCWD, p.Dir, s.rights)
	if err == nil {
		defer root.Close()
		_, err = s.folder(root, "", nil)
	}
	if err != nil {
		return protocol.Errorf(protocol.CodeConflict, "the project's folder cannot be read: %v", err)
	}
	return errors.Join(s.outErr, ctx.Err())
}

// folder returns its digest. It fails only before it has written anything.
func (s *scan) folder(f *owned.Folder, path string, trail []string) (string, error) {
	var names []string
	size := len(path) + tree.Overhead
	err := f.Each(func(name string) error {
		if names, size = append(names, name), size+len(name)+tree.Overhead; len(names) > min(s.room, tree.MaxFolder) || size > s.bytes {
			return errCrowded
		}
		return nil
	})
	if err != nil {
		return "", err
	} else if size > s.bytes {
		return "", errCrowded
	}
	// A listing repeats a name that is removed and made again meanwhile.
	slices.Sort(names)
	names = slices.Compact(names)
	s.room, s.bytes = s.room-len(names), s.bytes-size
	listing := tree.Folder{Path: path, Mode: f.Mode, Entries: make([]tree.Entry, 0, len(names))}
	hash, settled := sha256.New(), true
	trail = append(slices.Clip(trail), "")
	for _, name := range names {
		if s.outErr != nil || s.ctx.Err() != nil {
			return "", nil
		}
		trail[len(trail)-1] = name
		entry, digest, err := s.entry(f, path, trail)
		switch {
		case owned.Vanished(err):
			continue
		case errors.Is(err, errCrowded):
			entry = skipped(name, protocol.SkipCrowded)
		case err != nil:
			entry = skipped(name, protocol.SkipUnreadable)
		case entry.Kind == tree.Dir:
			_, _ = io.WriteString(hash, digest)
			settled = settled && digest != ""
		case entry.Kind == tree.File:
			settled = settled && entry.Stamp != 0
		}
		listing.Entries = append(listing.Entries, entry)
	}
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

func skipped(name string, reason protocol.SkipReason) tree.Entry {
	return tree.Entry{Name: name, Kind: tree.Skipped, Text: string(reason)}
}

// entry describes the last name of trail, and for a folder gives its digest.
func (s *scan) entry(in *owned.Folder, path string, trail []string) (e tree.Entry, digest string, err error) {
	var stat unix.Stat_t
	name := trail[len(trail)-1]
	if err := unix.Fstatat(in.FD, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return e, "", err
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	// A branch may have the name of something that is excluded.
	case s.exclude.Match(trail, kind == unix.S_IFDIR) && !slices.Contains(trail, ".git"):
		return skipped(name, protocol.SkipExcluded), "", nil
	case kind == unix.S_IFREG && stat.Size > s.maxFile:
		return skipped(name, protocol.SkipLarge), "", nil
	case kind == unix.S_IFREG:
		return tree.Entry{Name: name, Kind: tree.File, Mode: stat.Mode & tree.ModeBits, Size: stat.Size, Stamp: s.stamp(&stat)}, "", nil
	case kind == unix.S_IFLNK:
		target := make([]byte, protocol.MaxPath)
		n, err := unix.Readlinkat(in.FD, name, target)
		if err == nil && n == 0 {
			err = unix.EINVAL
		} else if n > s.bytes {
			err = errCrowded
		}
		if err != nil {
			return e, "", err
		}
		s.bytes -= n
		return tree.Entry{Name: name, Kind: tree.Symlink, Text: string(target[:n])}, "", nil
	case kind != unix.S_IFDIR:
		return skipped(name, protocol.SkipSpecial), "", nil
	case len(trail) > protocol.MaxNesting || len(path)+1+len(name) > protocol.MaxPath:
		return skipped(name, protocol.SkipDeep), "", nil
	}
	inner, err := owned.Open(in.FD, name, new(stat), s.rights)
	if err != nil {
		return e, "", err
	}
	defer inner.Close()
	digest, err = s.folder(inner, tree.Join(path, name), trail)
	return tree.Entry{Name: name, Kind: tree.Dir}, digest, err
}

// stamp rests on the time of change, which no program can set.
func (s *scan) stamp(stat *unix.Stat_t) uint64 {
	if stat.Ctim.Nano() > s.settled {
		return 0
	}
	const odd = 0x9e3779b97f4a7c15
	return max((stat.Ino*odd+uint64(stat.Mtim.Nano()))*odd+uint64(stat.Ctim.Nano()), 1)
}
