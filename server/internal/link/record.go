package link

import (
	"bufio"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// After the handshake every multiplexer frame travels as one record: four bytes
// of length, then the frame sealed with AES-GCM. The relay of an exec link
// shares a uid with user code; sealing means that whoever takes it over can cut
// the link, but neither read it nor speak on it.
const (
	recordHeader = 4
	sealOverhead = 16
	maxRecord    = muxHeader + muxWindow + sealOverhead
)

var errForged = errors.New("a record on the link was altered, repeated or reordered")

// direction seals or opens the records that go one way, in order.
type direction struct {
	aead  cipher.AEAD
	count uint64
	nonce [12]byte
	buf   []byte
}

func newDirection(key []byte) (*direction, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	return &direction{aead: aead}, err
}

func (d *direction) nextNonce() []byte {
	d.count++
	binary.BigEndian.PutUint64(d.nonce[4:], d.count)
	return d.nonce[:]
}

// seal appends the record of some parts to dst.
func (d *direction) seal(dst []byte, parts ...[]byte) []byte {
	size := sealOverhead
	for _, part := range parts {
		size += len(part)
	}
	dst = binary.BigEndian.AppendUint32(slices.Grow(dst, recordHeader+size), uint32(size))
	start := len(dst)
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return d.aead.Seal(dst[:start], d.nextNonce(), dst[start:], nil)
}

// open reads one record and returns its content, valid until the next call.
func (d *direction) open(r *bufio.Reader) ([]byte, error) {
	var head [recordHeader]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(head[:]))
	if size > maxRecord {
		return nil, tooLarge("record", size, maxRecord)
	}
	d.buf = slices.Grow(d.buf[:0], size)[:size]
	if _, err := io.ReadFull(r, d.buf); err != nil {
		return nil, err
	}
	content, err := d.aead.Open(d.buf[:0], d.nextNonce(), d.buf, nil)
	if err != nil {
		return nil, errForged
	}
	return content, nil
}
