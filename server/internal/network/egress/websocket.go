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

// frameMasker masks secrets in a WebSocket, one message at a time, however the host fragments the messages. If it
// masked one continuous stream, a message that ends with the start of a secret would be held back until the next
// message.
type frameMasker struct {
	mask *secret.Mask
	from *bufio.Reader
	out  bytes.Buffer

	// message yields the masked payload of the current message. It is nil between messages.
	message io.Reader
	chunk   []byte
	// opcode is the opcode of the next outgoing frame.
	opcode byte
	// left is the unread length of the incoming frame. final is true if that frame ends its message.
	left  uint64
	final bool
}

func (f *frameMasker) Read(p []byte) (int, error) {
	for f.out.Len() == 0 {
		if err := f.advance(); err != nil {
			return 0, err
		}
	}
	return f.out.Read(p)
}

// advance starts a message, or passes on its next part.
func (f *frameMasker) advance() error {
	if f.message == nil {
		first, err := f.nextFrame()
		if err == nil && first&controlBit == 0 {
			f.opcode, f.message = first&^finalBit, f.mask.Reader(payloadReader{f})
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

// nextFrame reads a frame's header, and returns its first byte. A control frame is read whole, masked and passed
// on.
func (f *frameMasker) nextFrame() (first byte, err error) {
	var start [2]byte
	var length [8]byte
	if _, err := io.ReadFull(f.from, start[:]); err != nil {
		return 0, err
	}
	first, length[7] = start[0], start[1]
	control := first&controlBit != 0
	if first&reservedBits != 0 || start[1] > 127 || control && (start[1] > 125 || f.out.Len() > maxQueued) {
		return 0, errBadFrame
	}
	// A length of 126 or 127 announces an extended length of 2 or 8 bytes.
	extendedSize := 0
	switch start[1] {
	case 126:
		extendedSize = 2
	case 127:
		extendedSize = 8
	}
	if _, err := io.ReadFull(f.from, length[8-extendedSize:]); err != nil {
		return 0, err
	}
	if !control {
		f.left, f.final = binary.BigEndian.Uint64(length[:]), first&finalBit != 0
		return first, nil
	}
	payload := make([]byte, start[1])
	if _, err := io.ReadFull(f.from, payload); err != nil {
		return 0, err
	}
	f.out.Write(appendFrame(nil, first, []byte(f.mask.String(string(payload)))))
	return first, nil
}

// payloadReader reads the payloads of one message's frames as one stream.
type payloadReader struct{ *frameMasker }

func (f payloadReader) Read(p []byte) (n int, err error) {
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

// appendFrame appends an encoded frame. The payload must be under 64 KiB.
func appendFrame(to []byte, first byte, payload []byte) []byte {
	if len(payload) < 126 {
		return append(append(to, first, byte(len(payload))), payload...)
	}
	return append(binary.BigEndian.AppendUint16(append(to, first, 126), uint16(len(payload))), payload...)
}
