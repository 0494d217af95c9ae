package egress

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/secret"
)

func maskFrames(data []byte) []byte {
	m := new(secret.Mask)
	m.Add("key")
	masked, _ := io.ReadAll(&frames{mask: m, from: bufio.NewReader(bytes.NewReader(data))})
	return masked
}

func TestFramesOfEveryLengthKeepTheirHeads(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var data []byte
		for _, n := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 31, 32, 20_000}), 1, 4).Draw(t, "repeats") {
			switch size := 4 * n; {
			case size < 126:
				data = append(data, 0x81, byte(size))
			case size < 1<<16:
				data = binary.BigEndian.AppendUint16(append(data, 0x81, 126), uint16(size))
			default:
				data = binary.BigEndian.AppendUint64(append(data, 0x81, 127), uint64(size))
			}
			data = append(data, strings.Repeat("keyk", n)...)
		}
		if got := maskFrames(data); !bytes.Equal(got, bytes.ReplaceAll(data, []byte("key"), []byte("***"))) {
			t.Fatalf("got %.100q", got)
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x81\x03key\x81\x7e\x00\x01k"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for i, b := range maskFrames(data) {
			if b != data[i] && b != '*' {
				t.Fatalf("byte %d of %q became %q", i, data, b)
			}
		}
	})
}
