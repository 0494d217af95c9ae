package driver

import (
	"bytes"
	"cmp"
	"sync"
)

// Tail keeps the end of some output. It is safe for concurrent use.
type Tail struct {
	// Limit is 2000 bytes if it is zero.
	Limit int

	mu   sync.Mutex
	kept []byte
	end  int
}

// Add appends output.
func (t *Tail) Add(b []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept, t.end = append(t.kept, b...), t.end+len(b)
	if limit := t.limit(); len(t.kept) > 2*limit {
		t.kept = bytes.Clone(t.kept[len(t.kept)-limit:])
	}
}

func (t *Tail) limit() int { return cmp.Or(t.Limit, 2000) }

// End returns the number of bytes that were ever added.
func (t *Tail) End() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.end
}

// Slice returns the output between two offsets, and the offset at which it starts. If the output at from is no
// longer kept, the range moves forward.
func (t *Tail) Slice(from, to int) (text string, start int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	start = min(max(from, t.end-t.limit(), 0), t.end)
	to = min(max(to-from, 0), t.end-start) + start
	base := t.end - len(t.kept)
	return string(t.kept[start-base : to-base]), start
}

func (t *Tail) String() string {
	text, _ := t.Slice(0, t.End())
	return text
}

// SplitLines returns a function that consumes output, and calls each with every complete line.
// It drops a line that is longer than limit.
func SplitLines(limit int, each func(line []byte)) func([]byte) {
	var line []byte
	return func(b []byte) {
		for part := range bytes.Lines(b) {
			if len(line) <= limit {
				line = append(line, part...)
			}
			if part[len(part)-1] == '\n' {
				if len(line) <= limit {
					each(line[:len(line)-1])
				}
				line = nil
			}
		}
	}
}
