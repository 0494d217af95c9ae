// Package gitindex parses git's index file, which it does not trust.
package gitindex

import (
	"bufio"
	"encoding/binary"
	"io"
	"iter"
	"regexp"
)

// The layout of git's index, from gitformat-index(5).
const (
	indexHeaderSize = 12
	// statSize is the size of the fields before an entry's hash and its two bytes of flags.
	statSize     = 40
	modeOffset   = 24
	extendedFlag = 0x4000
	stageFlags   = 0x3000
	maxIndexPath = 16 << 10
)

// Entry is what is staged at a path. It omits the file times that git caches.
type Entry struct {
	Path string
	Mode uint32
	// Stage is 0, or a side of a conflict.
	Stage uint16
	// ID is the object's hash, as raw bytes.
	ID string
}

var usesSHA256 = regexp.MustCompile(`(?im)^\s*objectformat\s*=\s*"?sha256`)

// HashSize returns the size in bytes of a repository's hashes, given the content of its config file.
func HashSize(config []byte) int {
	if usesSHA256.Match(config) {
		return 32
	}
	return 20
}

// Entries yields the entries of an index of version 2, 3 or 4. It stops at the first error.
func Entries(file io.Reader, hashSize int) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		r, header := bufio.NewReaderSize(file, maxIndexPath), make([]byte, indexHeaderSize)
		if _, err := io.ReadFull(r, header); err != nil || string(header[:4]) != "DIRC" {
			return
		}
		version := binary.BigEndian.Uint32(header[4:])
		fixed, path := make([]byte, statSize+hashSize+2), ""
		for left := binary.BigEndian.Uint32(header[8:]); left > 0 && version >= 2 && version <= 4; left-- {
			size, err := io.ReadFull(r, fixed)
			if err != nil {
				return
			}
			flags := binary.BigEndian.Uint16(fixed[size-2:])
			if flags&extendedFlag != 0 {
				_, _ = r.Discard(2) // The next read reports any error.
				size += 2
			}
			shared := 0
			if version == 4 {
				shared = len(path) - readOffset(r)
			}
			rest, err := r.ReadSlice(0)
			if err != nil || shared < 0 || shared+len(rest) > maxIndexPath {
				return
			}
			path = path[:shared] + string(rest[:len(rest)-1])
			if version < 4 {
				_, _ = r.Discard(-(size + len(rest)) & 7)
			}
			mode, id := binary.BigEndian.Uint32(fixed[modeOffset:]), string(fixed[statSize:][:hashSize])
			if !yield(Entry{Path: path, Mode: mode, Stage: flags & stageFlags >> 12, ID: id}) {
				return
			}
		}
	}
}

// readOffset reads git's variable-length integer. After an error it returns more than the length of any path.
func readOffset(r *bufio.Reader) int {
	for n := 0; n <= maxIndexPath; n++ {
		b, err := r.ReadByte()
		if err != nil {
			break
		}
		n = n<<7 | int(b&0x7f)
		if b < 0x80 {
			return n
		}
	}
	return maxIndexPath + 1
}
