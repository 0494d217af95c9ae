package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/carrel-dev/carrel/server/protocol"
)

// A frame is one byte of kind, four of length, big-endian, and a body. The kind
// is kindControl or a protocol.Stream.
const (
	frameHeader = 5
	kindControl = 0xff

	// maxFromGuest bounds a guest's control messages.
	maxFromGuest = 64 << 10
	// maxToGuest admits a client's largest message with every character
	// escaped.
	maxToGuest = 7 * protocol.MaxControlMessage
)

// Frame is a control message or a piece of data.
type Frame struct {
	// Control is the message's JSON, and nil for data.
	Control []byte
	Stream  protocol.Stream
	Data    []byte
}

func frameHead(kind byte, size int) (head [frameHeader]byte) {
	head[0] = kind
	binary.BigEndian.PutUint32(head[1:], uint32(size))
	return head
}

// frameReader keeps its place across a timeout. A malformed frame fails every
// later call too.
type frameReader struct {
	r          io.Reader
	maxControl int
	buf        []byte // what has arrived of the current frame
}

func (fr *frameReader) next() (Frame, error) {
	if err := fr.fill(frameHeader); err != nil {
		return Frame{}, err
	}
	kind, size := fr.buf[0], int(binary.BigEndian.Uint32(fr.buf[1:]))
	switch {
	case kind == kindControl && size > fr.maxControl:
		return Frame{}, tooLarge("control message", size, fr.maxControl)
	case kind == kindControl:
	case kind > byte(protocol.StreamStderr):
		return Frame{}, fmt.Errorf("a frame on the link has the unknown kind %d", kind)
	case size > protocol.MaxPayload:
		return Frame{}, tooLarge("data frame", size, protocol.MaxPayload)
	}
	if size == 0 {
		return Frame{}, errors.New("a frame on the link is empty")
	}
	if err := fr.fill(frameHeader + size); err != nil {
		return Frame{}, err
	}
	body := fr.buf[frameHeader:]
	fr.buf = fr.buf[:0]
	if size > protocol.MaxPayload {
		fr.buf = nil
	}
	if kind == kindControl {
		return Frame{Control: body}, nil
	}
	return Frame{Stream: protocol.Stream(kind), Data: body}, nil
}

func (fr *frameReader) fill(size int) error {
	have := len(fr.buf)
	if have >= size {
		return nil
	}
	fr.buf = slices.Grow(fr.buf, size-have)
	n, err := io.ReadFull(fr.r, fr.buf[have:size])
	fr.buf = fr.buf[:have+n]
	if errors.Is(err, io.EOF) && have > 0 {
		return io.ErrUnexpectedEOF
	}
	return err
}
