//go:build linux

package terminal

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func TestRingHoldsExactlyTheLatestOutput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := ring{size: rapid.IntRange(1, 64).Draw(t, "size")}
		var all []byte
		for _, p := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 100)).Draw(t, "writes") {
			r.write(p)
			all = append(all, p...)
			if r.end != int64(len(all)) || r.start() != int64(max(0, len(all)-r.size)) || cap(r.buf) > min(r.size, 2*len(all)) {
				t.Fatalf("after %d bytes it holds %d to %d in %d", len(all), r.start(), r.end, cap(r.buf))
			}
			from := rapid.Int64Range(r.start(), r.end).Draw(t, "from")
			to := rapid.Int64Range(from, r.end).Draw(t, "to")
			if got := r.appendRange(nil, from, to); !bytes.Equal(got, all[from:to]) {
				t.Fatalf("got %x, want %x", got, all[from:to])
			}
		}
	})
}
