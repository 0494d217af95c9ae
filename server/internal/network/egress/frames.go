package egress

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/carrel-dev/carrel/server/internal/network/secret"
)

// The parts of a frame's first byte, as in RFC 6455.
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
)

// maxQueued bounds the control frames that wait behind one part of a message.
const maxQueued = 64 << 10

var errBadFrame = errors.New("the host sent a WebSocket frame that cannot be masked")

// frames masks a WebSocket by whole messages, however the host cuts them. As one
// stream, a message that ends as a secret begins would be held back until the next.
type frames struct {
	mask *secret.Mask
	from *bufio.Reader
	out  bytes.Buffer

	// message is the masked text of the one under way, if any.
	message io.Reader
	chunk   []byte
	// opcode is for the next frame that goes out.
	opcode byte
	// left is the unread length of the frame that is coming in, which may be the final one.
	left  uint64
	final bool
}

func (f *frames) Read(p []byte) (int, error) {
	for f.out.Len() == 0 {
		if err := f.advance(); err != nil {
			return 0, err
		}
	}
	return f.out.Read(p)
}

// advance starts a message, or passes on its next part.
func (f *frames) advance() error {
	if f.message == nil {
		first, err := f.nextFrame()
		if err == nil && first&controlBit == 0 {
			f.opcode, f.message = first&^finalBit, f.mask.Reader(payloads{f})
		}
		return err
	}
	if f.chunk == nil {
		f.chunk = make([]byte, 32<<10)
	}
	n, err := f.message.Read(f.chunk)
	if err == io.EOF {
		f.opcode, f.message = f.opcode|finalBit, nil
	} else if err != nil {
		return err
	}
	f.out.Write(appendFrame(f.out.AvailableBuffer(), f.opcode, f.chunk[:n]))
	f.opcode = 0
	return nil
}

// nextFrame reads a frame's head, and returns its first byte. It passes on a control frame whole.
func (f *frames) nextFrame() (first byte, err error) {
	var start [2]byte
	var wide [8]byte
	if _, err := io.ReadFull(f.from, start[:]); err != nil {
		return 0, err
	}
	first, wide[7] = start[0], start[1]
	control := first&controlBit != 0
	if first&reservedBits != 0 || start[1] > 127 || control && (start[1] > 125 || f.out.Len() > maxQueued) {
		return 0, errBadFrame
	}
	if _, err := io.ReadFull(f.from, wide[8-map[byte]int{126: 2, 127: 8}[start[1]]:]); err != nil {
		return 0, err
	}
	if !control {
		f.left, f.final = binary.BigEndian.Uint64(wide[:]), first&finalBit != 0
		return first, nil
	}
	payload := make([]byte, start[1])
	if _, err := io.ReadFull(f.from, payload); err != nil {
		return 0, err
	}
	f.out.Write(appendFrame(nil, first, []byte(f.mask.String(string(payload)))))
	return first, nil
}

// payloads reads those of one message's frames as one text.
type payloads struct{ *frames }

func (f payloads) Read(p []byte) (n int, err error) {
	for f.left == 0 && !f.final && err == nil {
		_, err = f.nextFrame()
	}
	if f.left > 0 && err == nil {
		n, err = f.from.Read(p[:min(uint64(len(p)), f.left)])
		f.left -= uint64(n)
	}
	switch {
	case errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	case f.left == 0 && f.final:
		return n, io.EOF
	}
	return n, err
}

// appendFrame takes a payload of under 64 KiB.
func appendFrame(to []byte, first byte, payload []byte) []byte {
	if len(payload) < 126 {
		return append(append(to, first, byte(len(payload))), payload...)
	}
	return append(binary.BigEndian.AppendUint16(append(to, first, 126), uint16(len(payload))), payload...)
}
