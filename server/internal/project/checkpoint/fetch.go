package checkpoint

import (
	"errors"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// gone is the kind of a draft's entry that was deleted before it could be read.
const gone tree.Kind = 0

// class is the order in which files get room.
type class int

const (
	smallSource class = iota
	largeSource
	// smallIgnored is such as .env.
	smallIgnored
	output
	classes
)

// room is how large a database may grow for each class of file, and for all. What is left
// after the files lets a checkpoint still say what it lacks.
type room struct {
	files [classes]int64
	all   int64
}

// readQuotas is how many times the quota one capture may read. Sparse or equal files take no
// room, so nothing else would keep it, or a restore, from taking its whole hour.
const readQuotas = 4

var errGrew = protocol.Errorf(protocol.CodeTooLarge, "the project's files grew by too much while they were being read: try again")

func (w wanted) entry() *entry { return &w.in.entries[w.index] }

func (w wanted) class(size int64) class {
	switch rank := w.in.ranks[w.index]; {
	case rank == tree.Source && size <= chunkSize:
		return smallSource
	case rank == tree.Source:
		return largeSource
	case rank == tree.Ignored && size <= chunkSize:
		return smallIgnored
	}
	return output
}

// skip also has the next scan look again.
func (w wanted) skip(reason protocol.SkipReason) {
	w.in.skip(w.index, reason)
	w.in.digest = ""
}

// fetch reads each class in turn: its small files together, and then each large one alone, so that it can be given up.
func (c *capture) fetch() error {
	var small, large [classes][]wanted
	for _, w := range c.wanted {
		if size := w.entry().bytes; size > chunkSize {
			large[w.class(size)] = append(large[w.class(size)], w)
		} else {
			small[w.class(size)] = append(small[w.class(size)], w)
		}
	}
	for class := range classes {
		for _, batch := range slices.AppendSeq(slices.Collect(slices.Chunk(small[class], tree.MaxBatch)), slices.Chunk(large[class], 1)) {
			if err := c.fetchBatch(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *capture) fetchBatch(batch []wanted) error {
	var paths []string
	unread := c.unread
	batch = slices.DeleteFunc(batch, func(w wanted) bool {
		// Small source is read anyway, as is all for a restore, since it may be stored already.
		size := w.entry().bytes
		if class := w.class(size); size > max(unread, 0) || c.doubted == nil && class != smallSource && c.used+size > c.room.files[class] {
			w.skip(protocol.SkipNoRoom)
			return true
		}
		unread -= size
		paths = append(paths, tree.Join(w.folder, w.entry().name))
		return false
	})
	if len(batch) == 0 {
		return nil
	}
	x, err := c.send(link.ReadTree{MaxFile: c.request.MaxFile}, paths)
	if err != nil {
		return err
	}
	defer x.Close()
	r := tree.NewReader(x)
	var chunk []byte
	for _, w := range batch {
		file := &content{capture: c, file: w, chunk: chunk[:0], alone: len(batch) == 1}
		ending := r.Content(file.add)
		if r.Err == nil && ending == tree.Whole {
			r.Err = file.flush()
		}
		if chunk = file.chunk; r.Err != nil && !errors.Is(r.Err, errNoRoom) {
			return guestsFault(r.Err)
		} else if err := file.settle(ending); err != nil {
			return err
		}
	}
	return nil
}

// content is a file as it arrives.
type content struct {
	*capture
	file       wanted
	chunk, ref []byte
	size       int64
	// full says that a chunk did not fit. Unless the file is alone, the rest is read and dropped.
	full, alone bool
}

func (f *content) add(piece []byte) error {
	if f.size += int64(len(piece)); f.size > f.request.MaxFile {
		return tree.ErrMalformed
	} else if f.unread -= int64(len(piece)); f.unread < -f.request.MaxFile {
		return errGrew
	}
	for len(piece) > 0 {
		n := min(len(piece), chunkSize-len(f.chunk))
		if f.chunk, piece = append(f.chunk, piece[:n]...), piece[n:]; len(f.chunk) == chunkSize {
			if err := f.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *content) flush() (err error) {
	if len(f.chunk) > 0 && !f.full {
		var hash string
		hash, err = f.put(f.chunk, f.room.files[f.file.class(f.size)])
		f.ref, f.full = append(f.ref, hash...), errors.Is(err, errNoRoom)
	}
	if f.chunk = f.chunk[:0]; f.full && !f.alone {
		return nil
	}
	return err
}

func (f *content) settle(ending tree.Ending) error {
	w := f.file
	switch e := w.entry(); {
	case f.full:
		w.skip(protocol.SkipNoRoom)
	case ending == tree.Whole:
		e.ref, e.bytes = string(f.ref), f.size
		return nil
	case ending == tree.Gone:
		e.kind, w.in.digest = gone, ""
	case ending == tree.Large:
		w.skip(protocol.SkipLarge)
	default:
		w.skip(protocol.SkipUnreadable)
	}
	if len(f.ref) > 0 {
		return f.markUntidy()
	}
	return nil
}
