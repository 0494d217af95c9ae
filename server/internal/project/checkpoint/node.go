package checkpoint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
)

// chunkSize is the unit in which files are stored. Appending to a large file, or changing it in place, stores only the
// changed chunks.
const chunkSize = 1 << 20

// node is a folder's listing. Folders with equal contents have equal nodes, and so are stored once.
type node struct {
	mode    uint32
	entries []entry // In order of name.
}

// entry is one name in a folder. A nil *entry means that nothing has that name.
type entry struct {
	name string
	kind tree.Kind
	mode uint32 // A file's.
	// ref depends on kind. It is the hashes of a file's chunks, the hash of a folder's node, a symlink's target, or an
	// encoded omission.
	ref string
	// For a file, only totals.bytes is set.
	totals
}

// totals count everything under a folder, at any depth.
type totals struct{ entries, files, bytes, skipped, excluded int64 }

func (t *totals) fields() []*int64 {
	return []*int64{&t.entries, &t.files, &t.bytes, &t.skipped, &t.excluded}
}

func (e *entry) is(kind tree.Kind) bool { return e != nil && e.kind == kind }

// isStored reports whether the entry exists and was not skipped.
func (e *entry) isStored() bool { return e != nil && e.kind != tree.Skipped }

func (e *entry) equals(other *entry) bool {
	return e != nil && other != nil && e.kind == other.kind && e.mode == other.mode && e.ref == other.ref
}

// same is like equals, but also true for two nil entries.
func (e *entry) same(other *entry) bool { return e == nil && other == nil || e.equals(other) }

func (e *entry) chunks() iter.Seq[[]byte] { return slices.Chunk([]byte(e.ref), sha256.Size) }

func (n node) totals() (sum totals) {
	for _, e := range n.entries {
		sum.entries, sum.files, sum.bytes = sum.entries+e.entries+1, sum.files+e.files, sum.bytes+e.bytes
		sum.skipped, sum.excluded = sum.skipped+e.skipped, sum.excluded+e.excluded
		switch {
		case e.isExcluded():
			sum.excluded++
		case e.kind == tree.Skipped:
			sum.skipped++
		case e.kind != tree.Dir:
			sum.files++
		}
	}
	return sum
}

func (n node) find(name string) *entry {
	at, found := slices.BinarySearchFunc(n.entries, name, func(e entry, name string) int { return strings.Compare(e.name, name) })
	if found {
		return &n.entries[at]
	}
	return nil
}

// pairs yields the entries of two nodes, matched by name. A node that lacks the name gives nil.
func pairs(a, b node) iter.Seq2[*entry, *entry] {
	return func(yield func(*entry, *entry) bool) {
		for i, j := 0, 0; i < len(a.entries) || j < len(b.entries); {
			var left, right *entry
			if j == len(b.entries) || i < len(a.entries) && a.entries[i].name <= b.entries[j].name {
				left, i = &a.entries[i], i+1
			}
			if j < len(b.entries) && (left == nil || left.name == b.entries[j].name) {
				right, j = &b.entries[j], j+1
			}
			if !yield(left, right) {
				return
			}
		}
	}
}

// nameOf returns the name of a pair of entries, one of which may be nil.
func nameOf(a, b *entry) string { return cmp.Or(a, b).name }

// A node is stored as its mode and then its entries. Numbers are uvarints, and a text is
// its length and its bytes. An entry is a name, a kind and a ref, and then a file's mode
// and size or a folder's totals.
func (n node) encode() []byte {
	data := binary.AppendUvarint(make([]byte, 0, 64*len(n.entries)), uint64(n.mode))
	for _, e := range n.entries {
		data = e.append(data)
	}
	return data
}

func (e entry) append(data []byte) []byte {
	data = tree.AppendText(data, e.name)
	data = append(data, byte(e.kind))
	data = tree.AppendText(data, e.ref)
	switch e.kind {
	case tree.File:
		data = binary.AppendUvarint(binary.AppendUvarint(data, uint64(e.mode)), uint64(e.bytes))
	case tree.Dir:
		for _, total := range e.fields() {
			data = binary.AppendUvarint(data, uint64(*total))
		}
	}
	return data
}

func decodeNode(data []byte) (node, error) {
	r := tree.NewReader(bytes.NewReader(data))
	n, previous := node{mode: uint32(r.Number(tree.ModeBits))}, ""
	for r.More() {
		e := readEntry(r)
		r.Require(tree.ValidName(e.name) && previous < e.name)
		n.entries, previous = append(n.entries, e), e.name
	}
	return n, r.Err
}

// decodeEntry decodes a folder's entry that is stored outside any node, as a checkpoint's root is.
func decodeEntry(data []byte) (*entry, error) {
	r := tree.NewReader(bytes.NewReader(data))
	e := readEntry(r)
	r.Require(e.kind == tree.Dir)
	return &e, r.Err
}

func readEntry(r *tree.Reader) entry {
	e := entry{
		name: r.Text(tree.MaxName),
		kind: tree.Kind(r.Number(uint64(tree.Skipped))),
		ref:  r.Text(tree.MaxSize / chunkSize * sha256.Size),
	}
	switch e.kind {
	case tree.File:
		e.mode, e.bytes = uint32(r.Number(tree.ModeBits)), int64(r.Number(tree.MaxSize))
		r.Require(int64(len(e.ref)) == (e.bytes+chunkSize-1)/chunkSize*sha256.Size)
	case tree.Dir:
		for _, total := range e.fields() {
			*total = int64(r.Number(math.MaxInt64))
		}
		r.Require(len(e.ref) == sha256.Size)
	default:
		r.Require(e.kind != 0 && e.ref != "")
	}
	return e
}
