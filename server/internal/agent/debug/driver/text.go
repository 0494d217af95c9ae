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

// Add takes more.
func (t *Tail) Add(b []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept, t.end = append(t.kept, b...), t.end+len(b)
	if limit := t.limit(); len(t.kept) > 2*limit {
		t.kept = bytes.Clone(t.kept[len(t.kept)-limit:])
	}
}

func (t *Tail) limit() int { return cmp.Or(t.Limit, 2000) }

// End counts all the bytes that were added.
func (t *Tail) End() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.end
}

// Slice returns what is kept between two counts, and the count at which that starts.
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

// SplitLines returns a taker of output that passes on each whole line. Of a longer one than
// limit, it passes on nothing.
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
