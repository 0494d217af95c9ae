package screen

import (
	"bytes"
	"slices"
	"testing"
	"unicode/utf8"
)

// checkContract checks what must hold for any input at all.
func checkContract(t fataler, data []byte, chunk, cols, rows int) {
	t.Helper()
	whole, split := New(cols, rows), New(cols, rows)
	out, reply := whole.Feed(data, nil, nil)

	var splitOut, splitReply []byte
	second := New(cols, rows)
	for part := range slices.Chunk(data, chunk) {
		before := len(splitOut)
		splitOut, splitReply = split.Feed(part, splitOut, splitReply)
		// If a second filter passes the piece unchanged, the piece is complete and holds no query.
		piece := splitOut[before:]
		if again, answer := second.Feed(piece, nil, nil); !bytes.Equal(again, piece) || len(answer) > 0 {
			t.Fatalf("filtering %+q again gives %+q and the reply %q", piece, again, answer)
		}
	}
	if !bytes.Equal(out, splitOut) || !bytes.Equal(reply, splitReply) {
		t.Fatalf("whole: %+q, %q\nsplit: %+q, %q", out, reply, splitOut, splitReply)
	}
	if !utf8.Valid(out) || bytes.ContainsFunc(out, func(r rune) bool { return r == enq || r >= del && r < firstText }) {
		t.Fatalf("bad bytes in %+q", out)
	}
	if a, b := whole.Snapshot(), split.Snapshot(); !bytes.Equal(a, b) {
		t.Fatalf("snapshots differ:\nwhole: %+q\nsplit: %+q", a, b)
	}

	for _, size := range [][2]int{{rows, cols}, {cols + chunk, rows}} {
		whole.Resize(size[0], size[1])
		checkShape(t, whole)
		whole.Feed(data, nil, nil)
		checkShape(t, whole)
		if _, answer := New(whole.Size()).Feed(whole.Snapshot(), nil, nil); len(answer) > 0 {
			t.Fatalf("the snapshot caused the reply %q", answer)
		}
	}
}

func checkShape(t fataler, s *Screen) {
	t.Helper()
	g := s.grid
	if len(g.lines) != s.rows || g.y < 0 || g.y >= s.rows || g.x < 0 || g.x > s.cols+1 {
		t.Fatalf("cursor at %d,%d in %d lines of a %dx%d screen", g.x, g.y, len(g.lines), s.cols, s.rows)
	}
	for y, l := range g.lines {
		if len(l.cells) > s.cols || l.at(0).r == rightHalf {
			t.Fatalf("row %d is malformed: %v", y, l.cells)
		}
		for x, c := range l.cells {
			if wide := c.r > 0 && runeWidth(c.r) == 2; wide != (l.at(x+1).r == rightHalf) {
				t.Fatalf("half a character at %d,%d: %v", x, y, l.cells)
			}
		}
	}
}

func FuzzFeed(f *testing.F) {
	for _, c := range filterCases {
		f.Add([]byte(c.in), uint8(1), uint8(10), uint8(4))
	}
	for _, c := range screenCases {
		f.Add([]byte(c.in), uint8(2), uint8(10), uint8(4))
	}
	f.Fuzz(func(t *testing.T, data []byte, chunk, cols, rows uint8) {
		checkContract(t, data, int(chunk%16)+1, int(cols%40), int(rows%12))
	})
}
