package screen

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestSequenceLengths(t *testing.T) {
	for _, c := range []struct {
		start, fill, end string
		limit            int
	}{
		{"\x1b]52;c;", "A", terminator, MaxSequence},
		{"\x1b]2;", "t", terminator, maxShortSequence},
		{"\x1b]8;;", "u", terminator, maxShortSequence},
	} {
		s := New(80, 24)
		longest := c.start + strings.Repeat(c.fill, c.limit-len(c.start)-len(c.end))
		if out, _ := s.Feed([]byte(longest+c.end), nil, nil); string(out) != longest+c.end {
			t.Errorf("%q at the limit: %d bytes passed", c.start, len(out))
		}
		if out, _ := s.Feed([]byte(longest+c.fill+c.end+"ok"), nil, nil); string(out) != "ok" {
			t.Errorf("%q over the limit: %d bytes passed", c.start, len(out))
		}
	}
}

func TestSizeIsClamped(t *testing.T) {
	s := New(-1, 0)
	if cols, rows := s.Size(); cols != 2 || rows != 1 {
		t.Errorf("smallest size is %dx%d", cols, rows)
	}
	s.Resize(1<<30, 1<<30)
	if cols, rows := s.Size(); cols != protocol.MaxCols || rows != protocol.MaxRows {
		t.Errorf("largest size is %dx%d", cols, rows)
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc & (1<<62 - 1))
}

func TestMemoryIsBounded(t *testing.T) {
	repeat := func(s string) func(int) string { return func(int) string { return s } }
	var everyColour strings.Builder
	for i := range 256 {
		fmt.Fprintf(&everyColour, "\x1b[38;5;%d;48;5;%[1]dm\U0001d400", i)
	}
	for _, c := range []struct {
		name, start string
		next        func(i int) string
		count       int
		limit       int64
	}{
		{"idle", "$ ", nil, 0, 16 << 10},
		{"full scrollback", "", repeat(strings.Repeat("x", 79) + "\r\n"), 12000, 768 << 10},
		{"a colour for each cell", "", repeat(everyColour.String()), 1200, 3 << 20},
		{"links", "", func(i int) string { return fmt.Sprintf("\x1b]8;;%04000d\ax", i) }, 800, 1280 << 10},
		{"marks", "", func(i int) string { return fmt.Sprintf("\ra%c%c%c", 0x300+i%64, 0x300+i/64%64, 0x300+i/4096) }, 30000, 512 << 10},
		{"endless clipboard", "\x1b]52;c;", repeat(strings.Repeat("A", 1024)), 2048, 768 << 10},
		{"endless CSI", "\x1b[", repeat(strings.Repeat("1;:", 1024)), 100, 32 << 10},
		{"endless DCS", "\x1bPq", repeat(strings.Repeat("A", 1024)), 300, 32 << 10},
	} {
		before := liveHeap()
		s := New(80, 24)
		s.Feed([]byte(c.start), nil, nil)
		for i := range c.count {
			s.Feed([]byte(c.next(i)), nil, nil)
		}
		held := liveHeap() - before
		t.Logf("%s: %d KiB", c.name, held>>10)
		if held > c.limit {
			t.Errorf("%s holds %d bytes, over %d", c.name, held, c.limit)
		}
		runtime.KeepAlive(s)
	}
}

func TestLinksDoNotInflateASnapshot(t *testing.T) {
	s := New(80, 24)
	link := "\x1b]8;;" + strings.Repeat("u", 8000) + "\a"
	s.Feed([]byte(link+strings.Repeat("x\x1b[C", 2000)), nil, nil)
	s.Feed([]byte(strings.Repeat("\x1b[41m\x1b[2K\r"+strings.Repeat("x\x1b[C", 39)+"\n", 100)+"\x1b]8;;http://last.test\ay"), nil, nil)
	snapshot := s.Snapshot()
	if len(snapshot) > 3*maxPaintedLinks || !bytes.Contains(snapshot, []byte("http://last.test")) {
		t.Errorf("the snapshot has %d bytes, and ends %q", len(snapshot), clip(snapshot))
	}
}

func TestScrollingDoesNotAllocate(t *testing.T) {
	for _, load := range scrollingLoads {
		s, data := New(120, 40), load.data()
		var out []byte
		feed := func() { out, _ = s.Feed(data, out[:0], nil) }
		// Scroll until the history is full and its buffer has stopped growing.
		for range min(40, 1+4*protocol.ScrollbackLines/bytes.Count(data, []byte("\n"))) {
			feed()
		}
		if allocations := testing.AllocsPerRun(10, feed); allocations != 0 {
			t.Errorf("%s: %v allocations for each Feed", load.name, allocations)
		}
	}
}
