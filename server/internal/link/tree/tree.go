// Package tree is how folders, contents and changes to them cross the link. Names and
// paths are the disk's own bytes.
package tree

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// MaxEntries bounds a project's entries, and MaxFolder those of one folder.
	MaxEntries = 500_000
	MaxFolder  = 250_000
	// MaxListed bounds the bytes of all a project's listings, and Overhead what one of them,
	// or an entry, takes beside its path, its name or a symlink's target.
	MaxListed = 64 << 20
	Overhead  = 32
	// MaxBatch bounds the paths of one request for contents.
	MaxBatch = 4096
	// MaxName bounds a name, and MaxPiece one piece of a content.
	MaxName  = 1024
	MaxPiece = 64 << 10
	// MaxSize bounds the size of a file that is not skipped.
	MaxSize = 64 << 30
	// ModeBits are the permissions, with setuid, setgid and sticky.
	ModeBits = 0o7777
	// DigestSize is that of Folder.Digest.
	DigestSize = 16
)

// Kind is what a name stands for. Stored trees have these numbers too.
type Kind uint8

// The kinds of entry.
const (
	File    Kind = 1
	Dir     Kind = 2
	Symlink Kind = 3
	Skipped Kind = 4
)

// Rank is a file's priority when a checkpoint is short of room. The lowest rank is stored first.
type Rank uint8

// The ranks.
const (
	// Source is all that git tracks or does not ignore, and .git itself.
	Source Rank = iota
	// Ignored is ignored by its own name, as .env is.
	Ignored
	// Output is in a folder that is ignored, or that can be rebuilt.
	Output
)

// Entry is one name in a folder.
type Entry struct {
	Name string
	Kind Kind
	// Mode and Size are a file's.
	Mode uint32
	Size int64
	// Stamp and Rank are set for files and skipped entries. The stamp differs after any change
	// to a file, and is 0 if that cannot be promised.
	Stamp uint64
	Rank  Rank
	// Text is a symlink's target, or a protocol.SkipReason.
	Text string
}

// Folder is a listing. Its path is "" for the project.
type Folder struct {
	Path string
	Mode uint32
	// Entries are in order of name.
	Entries []Entry
	// Digest is a hash of the path and of every listing under it. It is empty if any stamp there is 0.
	Digest string
}

// Append writes the digest last, so that the rest can be hashed.
func (f Folder) Append(dst []byte) []byte {
	dst = binary.AppendUvarint(AppendText(dst, f.Path), uint64(f.Mode))
	dst = binary.AppendUvarint(dst, uint64(len(f.Entries)))
	for _, e := range f.Entries {
		switch dst = append(AppendText(dst, e.Name), byte(e.Kind)); e.Kind {
		case File:
			dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(e.Mode)), uint64(e.Size))
		case Symlink, Skipped:
			dst = AppendText(dst, e.Text)
		}
		if e.Kind == File || e.Kind == Skipped {
			dst = append(binary.AppendUvarint(dst, e.Stamp), byte(e.Rank))
		}
	}
	return AppendText(dst, f.Digest)
}

var reasons = []protocol.SkipReason{
	protocol.SkipExcluded, protocol.SkipLarge, protocol.SkipUnreadable, protocol.SkipSpecial, protocol.SkipDeep, protocol.SkipCrowded,
}

// Folder reads a listing, and refuses any name that could lead out of its folder.
func (r *Reader) Folder() (f Folder) {
	f.Path, f.Mode = r.Path(), uint32(r.Number(ModeBits))
	previous := ""
	for n := r.Number(MaxFolder); n > 0 && r.Err == nil; n-- {
		e := Entry{Name: r.Name(), Kind: Kind(r.Number(uint64(Skipped)))}
		switch e.Kind {
		case File:
			e.Mode, e.Size = uint32(r.Number(ModeBits)), int64(r.Number(MaxSize))
		case Symlink:
			e.Text = r.Text(protocol.MaxPath)
			r.Require(e.Text != "" && !strings.Contains(e.Text, "\x00"))
		case Skipped:
			e.Text = r.Text(MaxName)
			r.Require(slices.Contains(reasons, protocol.SkipReason(e.Text)))
		default:
			r.Require(e.Kind == Dir)
		}
		if e.Kind == File || e.Kind == Skipped {
			e.Stamp, e.Rank = r.Number(math.MaxUint64), Rank(r.Number(uint64(Output)))
		}
		r.Require(previous < e.Name)
		f.Entries, previous = append(f.Entries, e), e.Name
	}
	f.Digest = r.Text(DigestSize)
	return f
}

// ValidName reports whether name is that of something in a folder.
func ValidName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= MaxName && !strings.ContainsAny(name, "/\x00")
}

// Name reads a valid name.
func (r *Reader) Name() string {
	name := r.Text(MaxName)
	r.Require(ValidName(name))
	return name
}

// Path reads valid names with slashes between them, or "".
func (r *Reader) Path() string {
	path := r.Text(protocol.MaxPath + 1 + MaxName)
	for name := range strings.SplitSeq(path, "/") {
		r.Require(path == "" || ValidName(name))
	}
	return path
}

// Join adds a name to a path.
func Join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "/" + name
}

// Ending says why a file's content ended. A content is sent as a text for each piece, an empty text, and its Ending.
type Ending uint8

// The endings of a content.
const (
	Whole Ending = iota
	// Gone means that the path is no longer a file.
	Gone
	Unreadable
	Large
)

// AppendEnding ends a content.
func AppendEnding(dst []byte, ending Ending) []byte { return append(dst, 0, byte(ending)) }

// Content passes on each piece, which is valid only during the call.
func (r *Reader) Content(take func([]byte) error) Ending {
	for piece := r.Bytes(MaxPiece); len(piece) > 0; piece = r.Bytes(MaxPiece) {
		if err := take(piece); err != nil {
			r.Err = err
		}
	}
	return Ending(r.Number(uint64(Large)))
}

// Verb is what a Step does, in the folder that was last entered.
type Verb uint8

// The verbs. Whatever is in the way of Enter, Write or Link, and was not removed, is set
// aside, but for a file or symlink that Write or Link replaces.
const (
	// Enter goes into a folder, which it makes if need be.
	Enter Verb = iota + 1
	// Leave goes back up, having given the folder its mode. The last one leaves the project.
	Leave
	// Drop is Leave, and removes the folder if it is empty.
	Drop
	Remove
	SetAside
	// Write is followed by a content.
	Write
	Link
)

// AsideName is what something that is set aside is renamed to. It has room for a number, should it be taken.
func AsideName(name string) string { return name[:min(len(name), 230)] + ".before-restore" }

// Step is one change.
type Step struct {
	Verb         Verb
	Name, Target string
	Mode         uint32
}

// Append writes the step.
func (s Step) Append(dst []byte) []byte {
	return binary.AppendUvarint(AppendText(AppendText(append(dst, byte(s.Verb)), s.Name), s.Target), uint64(s.Mode))
}

// Step reads a step.
func (r *Reader) Step() Step {
	s := Step{Verb(r.Number(uint64(Link))), r.Text(MaxName), r.Text(protocol.MaxPath), uint32(r.Number(ModeBits))}
	r.Require(s.Verb == Leave || s.Verb == Drop || s.Verb != 0 && ValidName(s.Name))
	return s
}
