package checkpoint

import (
	"errors"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// gone is the kind of a draft's entry whose file was deleted before it could be read.
const gone tree.Kind = 0

// class is a file's priority for space in the database. Lower classes are stored first.
type class int

const (
	smallSource class = iota
	largeSource
	// smallIgnored is a small file that git ignores, such as .env.
	smallIgnored
	// output is everything else, such as the results of a build.
	output
	classes
)

// sizeLimits says how large the database may grow while files of each class are added, and while nodes are added (all). The
// space above the files' limits lets a checkpoint still record which files it lacks.
type sizeLimits struct {
	files [classes]int64
	all   int64
}

// readQuotas is how many times the quota one capture may read. Sparse and duplicate files take no space, so without this
// limit they could keep a capture or a restore busy until its timeout.
const readQuotas = 4

var errGrew = protocol.Errorf(protocol.CodeTooLarge, "the project's files grew by too much while they were being read: try again")

func (w pendingFile) entry() *entry { return &w.draft.entries[w.index] }

func (w pendingFile) class(size int64) class {
	switch rank := w.draft.ranks[w.index]; {
	case rank == tree.Source && size <= chunkSize:
		return smallSource
	case rank == tree.Source:
		return largeSource
	case rank == tree.Ignored && size <= chunkSize:
		return smallIgnored
	}
	return output
}

// skip leaves the file out of the checkpoint, and makes the next scan list its folder again.
func (w pendingFile) skip(reason protocol.SkipReason) {
	w.draft.skip(w.index, reason)
	w.draft.digest = ""
}

// fetch reads the pending files class by class. Small files are read in batches. Each large file is read alone, so that the
// read can be abandoned if the file does not fit.
func (c *capture) fetch() error {
	var small, large [classes][]pendingFile
	for _, w := range c.toRead {
		if size := w.entry().bytes; size > chunkSize {
			large[w.class(size)] = append(large[w.class(size)], w)
		} else {
			small[w.class(size)] = append(small[w.class(size)], w)
		}
	}
	for class := range classes {
		batches := slices.Collect(slices.Chunk(small[class], tree.MaxBatch))
		batches = slices.AppendSeq(batches, slices.Chunk(large[class], 1))
		for _, batch := range batches {
			if err := c.fetchBatch(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *capture) fetchBatch(batch []pendingFile) error {
	var paths []string
	budget := c.readBudget
	batch = slices.DeleteFunc(batch, func(w pendingFile) bool {
		size := w.entry().bytes
		class := w.class(size)
		// A file that looks too large may be stored already. Small source files, and all files for a restore, are read to find out.
		alwaysRead := class == smallSource || c.extras.reread != nil
		if size > max(budget, 0) || !alwaysRead && c.used+size > c.limits.files[class] {
			w.skip(protocol.SkipNoRoom)
			return true
		}
		budget -= size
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
		file := &incomingFile{capture: c, file: w, chunk: chunk[:0], alone: len(batch) == 1}
		ending := r.Content(file.add)
		if r.Err == nil && ending == tree.Whole {
			r.Err = file.flush()
		}
		chunk = file.chunk
		if r.Err != nil && !errors.Is(r.Err, errNoRoom) {
			return asProtocolError(r.Err)
		}
		if err := file.finish(ending); err != nil {
			return err
		}
	}
	return nil
}

// incomingFile stores a file's content, chunk by chunk, as it arrives.
type incomingFile struct {
	*capture
	file       pendingFile
	chunk, ref []byte
	size       int64
	// full says that a chunk did not fit. The rest of the file is then read and discarded, unless it is alone in its batch.
	full, alone bool
}

func (f *incomingFile) add(piece []byte) error {
	f.size += int64(len(piece))
	if f.size > f.request.MaxFile {
		return tree.ErrMalformed
	}
	f.readBudget -= int64(len(piece))
	if f.readBudget < -f.request.MaxFile {
		return errGrew
	}
	for len(piece) > 0 {
		n := min(len(piece), chunkSize-len(f.chunk))
		f.chunk, piece = append(f.chunk, piece[:n]...), piece[n:]
		if len(f.chunk) == chunkSize {
			if err := f.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *incomingFile) flush() (err error) {
	if len(f.chunk) > 0 && !f.full {
		var hash string
		hash, err = f.put(f.chunk, f.limits.files[f.file.class(f.size)])
		f.ref, f.full = append(f.ref, hash...), errors.Is(err, errNoRoom)
	}
	f.chunk = f.chunk[:0]
	if f.full && !f.alone {
		return nil
	}
	return err
}

// finish updates the file's entry according to how its content ended.
func (f *incomingFile) finish(ending tree.Ending) error {
	w := f.file
	switch e := w.entry(); {
	case f.full:
		w.skip(protocol.SkipNoRoom)
	case ending == tree.Whole:
		e.ref, e.bytes = string(f.ref), f.size
		return nil
	case ending == tree.Gone:
		e.kind, w.draft.digest = gone, ""
	case ending == tree.Large:
		w.skip(protocol.SkipLarge)
	default:
		w.skip(protocol.SkipUnreadable)
	}
	if len(f.ref) > 0 {
		return f.markGarbage()
	}
	return nil
}
