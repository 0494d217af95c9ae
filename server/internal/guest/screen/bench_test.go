package screen

import (
	"strings"
	"testing"
)

type load struct{ name, line string }

// data is about one read's worth of the line.
func (l load) data() []byte { return []byte(strings.Repeat(l.line, 32<<10/len(l.line))) }

var scrollingLoads = []load{
	{"text", "The quick brown fox jumps over the lazy dog, and then it does the same again.\r\n"},
	{"wrapped", strings.Repeat("0123456789", 50) + "\r\n"},
	{"yes", "y\r\n"},
	{"colour", "\x1b[1;32mPASS\x1b[0m \x1b[38;2;120;130;140msrc/terminal/\x1b[39mrestore.test.ts (\x1b[33m12 tests\x1b[m) in 34 ms\r\n"},
	{"wide", "日本語のテキストと emoji 😀 が混ざった行です。Größe, cafe\u0301, └─┘\r\n"},
}

func benchmarkFeed(b *testing.B, s *Screen, data []byte) {
	b.Helper()
	var out, reply []byte
	b.SetBytes(int64(len(data)))
	b.ReportAllocs()
	for b.Loop() {
		out, reply = s.Feed(data, out[:0], reply[:0])
	}
}

func BenchmarkFeed(b *testing.B) {
	for _, load := range scrollingLoads {
		b.Run(load.name, func(b *testing.B) { benchmarkFeed(b, New(120, 40), load.data()) })
	}
	for _, name := range []string{"vim", "claude"} {
		b.Run(name, func(b *testing.B) { benchmarkFeed(b, New(80, 24), recording(b, name)) })
	}
}

func fullScreen() *Screen {
	s := New(120, 40)
	for range 20 {
		s.Feed(scrollingLoads[0].data(), nil, nil)
	}
	return s
}

func BenchmarkSnapshot(b *testing.B) {
	s := fullScreen()
	for b.Loop() {
		s.Snapshot()
	}
}

func BenchmarkResize(b *testing.B) {
	s := fullScreen()
	for i := 0; b.Loop(); i++ {
		s.Resize(100+i%2*20, 40)
	}
}
