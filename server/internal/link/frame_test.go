package link

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/protocol"
)

// stutter times out between the pieces that it yields.
type stutter struct {
	data  []byte
	piece func() int
	pause bool
}

func (s *stutter) Read(p []byte) (int, error) {
	if s.pause = !s.pause; s.pause {
		return 0, os.ErrDeadlineExceeded
	}
	if len(s.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.data[:min(s.piece(), len(s.data))])
	s.data = s.data[n:]
	return n, nil
}

// rewrite returns the wire form of the frames in r, and the error that ends them.
func rewrite(r io.Reader) ([]byte, error) {
	reader := frameReader{r: r, maxControl: maxFromGuest}
	var wire []byte
	for {
		frame, err := reader.next()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err != nil:
			return wire, err
		case frame.Control != nil:
			wire = appendFrame(wire, kindControl, frame.Control)
		default:
			wire = appendFrame(wire, byte(frame.Stream), frame.Data)
		}
	}
}

func TestFramesSurviveAnySplitAndTimeout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var wire []byte
		for range rapid.IntRange(0, 8).Draw(t, "frames") {
			kind := rapid.SampledFrom([]byte{0, 1, kindControl}).Draw(t, "kind")
			wire = appendFrame(wire, kind, rapid.SliceOfN(rapid.Byte(), 1, 100).Draw(t, "body"))
		}
		got, err := rewrite(&stutter{data: wire, piece: func() int { return rapid.IntRange(1, 40).Draw(t, "piece") }})
		if !errors.Is(err, io.EOF) || !bytes.Equal(got, wire) {
			t.Fatalf("got %x and %v, want %x", got, err, wire)
		}
	})
}

func TestFrameLimits(t *testing.T) {
	for name, c := range map[string]struct {
		wire []byte
		ok   bool
	}{
		"largest data":      {appendFrame(nil, 0, make([]byte, protocol.MaxPayload)), true},
		"largest control":   {appendFrame(nil, kindControl, make([]byte, maxFromGuest)), true},
		"too much data":     {appendFrame(nil, 0, make([]byte, protocol.MaxPayload+1)), false},
		"too much control":  {appendFrame(nil, kindControl, make([]byte, maxFromGuest+1)), false},
		"unknown kind":      {appendFrame(nil, 2, []byte("x")), false},
		"empty":             {appendFrame(nil, 0, nil), false},
		"cut in the header": {[]byte{0, 0}, false},
		"cut before a body": {[]byte{0, 0, 0, 0, 1}, false},
	} {
		if _, err := rewrite(bytes.NewReader(c.wire)); errors.Is(err, io.EOF) != c.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat(appendFrame(nil, kindControl, []byte("{}")), appendFrame(nil, 1, []byte("err"))))
	f.Add([]byte{kindControl, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, err := rewrite(bytes.NewReader(wire))
		if !bytes.HasPrefix(wire, got) || errors.Is(err, io.EOF) != (len(got) == len(wire)) {
			t.Errorf("read %x of %x, and then %v", got, wire, err)
		}
	})
}

func appendFrame(dst []byte, kind byte, body []byte) []byte {
	head := frameHead(kind, len(body))
	return slices.Concat(dst, head[:], body)
}
