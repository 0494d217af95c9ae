package protocol

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// Encode returns m as a JSON object with its "type" first.
func Encode(m Message) ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	out := fmt.Appendf(nil, `{"type":%q`, m.Type())
	if len(body) > len("{}") {
		out = append(out, ',')
	}
	return append(out, body[1:]...), nil
}

// ErrUnknownType is returned by Decode for a type that is not in the list.
var ErrUnknownType = errors.New("unknown message type")

// New returns a pointer to a zero message of the named type, or nil if known
// lists no such type.
func New(known []Message, name string) Message {
	for _, m := range known {
		if m.Type() == name {
			fresh, _ := reflect.New(reflect.TypeOf(m)).Interface().(Message)
			return fresh
		}
	}
	return nil
}

// Decode returns a pointer to the message in data. It ignores unknown keys
// and checks no bounds, which suits a reader that trusts the server.
func Decode(known []Message, data []byte) (Message, error) {
	var head struct {
		Type string `json:"type"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, err
	}
	m := New(known, head.Type)
	if m == nil {
		return nil, fmt.Errorf("%w %q", ErrUnknownType, head.Type)
	}
	if err := json.Unmarshal(data, m); err != nil {
		return nil, err
	}
	return m, nil
}

// Stream says which of a channel's byte streams a binary frame belongs to.
type Stream byte

const (
	// StreamData is input from the client, and terminal or standard output
	// from the server.
	StreamData Stream = 0
	// StreamStderr is a command's standard error.
	StreamStderr Stream = 1
)

// FrameHeader is the length of a binary frame's header: one byte of Stream,
// then the channel as two bytes, big-endian.
const FrameHeader = 3

// Frame is one binary WebSocket message.
type Frame struct {
	Stream  Stream
	Channel int
	Payload []byte
}

// Append appends the frame's wire form to dst.
func (f Frame) Append(dst []byte) []byte {
	dst = append(dst, byte(f.Stream))
	dst = binary.BigEndian.AppendUint16(dst, uint16(f.Channel)) //nolint:gosec // Channels are 1 to 65535.
	return append(dst, f.Payload...)
}

// ParseFrame reads a binary message. The payload shares data's memory.
func ParseFrame(data []byte) (Frame, error) {
	if len(data) < FrameHeader {
		return Frame{}, fmt.Errorf("a binary frame needs a header of %d bytes", FrameHeader)
	}
	f := Frame{Stream(data[0]), int(binary.BigEndian.Uint16(data[1:])), data[FrameHeader:]}
	switch {
	case f.Stream > StreamStderr:
		return Frame{}, fmt.Errorf("a binary frame names the unknown stream %d", f.Stream)
	case f.Channel == 0:
		return Frame{}, errors.New("a binary frame names channel 0; channels start at 1")
	case len(f.Payload) > MaxPayload:
		return Frame{}, fmt.Errorf("a binary frame carries %d bytes; the limit is %d", len(f.Payload), MaxPayload)
	}
	return f, nil
}
