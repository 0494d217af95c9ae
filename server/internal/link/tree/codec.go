package tree

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

// ErrMalformed means that data is not in its form, or is over a limit.
var ErrMalformed = errors.New("malformed data")

// AppendText appends a length as a uvarint, and then the bytes.
func AppendText[T string | []byte](dst []byte, text T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// Reader reads numbers and texts. After the first error all are zero.
type Reader struct {
	from *bufio.Reader
	buf  []byte
	Err  error
}

// NewReader may read ahead.
func NewReader(from io.Reader) *Reader { return &Reader{from: bufio.NewReader(from)} }

// More reports whether there is more to read, and no error.
func (r *Reader) More() bool {
	if r.Err == nil {
		if _, err := r.from.Peek(1); errors.Is(err, io.EOF) {
			return false
		} else if err != nil {
			r.Err = err
		}
	}
	return r.Err == nil
}

// Require sets ErrMalformed unless ok.
func (r *Reader) Require(ok bool) {
	if !ok {
		r.fail(ErrMalformed)
	}
}

func (r *Reader) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if r.Err == nil {
		r.Err = err
	}
}

// Number reads a uvarint.
func (r *Reader) Number(most uint64) uint64 {
	if r.Err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(r.from)
	r.fail(err)
	if r.Require(n <= most); r.Err != nil {
		return 0
	}
	return n
}

// Bytes reads what AppendText wrote. The result is valid until the next call.
func (r *Reader) Bytes(most int) []byte {
	n := int(r.Number(uint64(most)))
	if cap(r.buf) < n {
		r.buf = make([]byte, n)
	}
	_, err := io.ReadFull(r.from, r.buf[:n])
	if r.fail(err); r.Err != nil {
		return nil
	}
	return r.buf[:n]
}

// Text is Bytes, as a string.
func (r *Reader) Text(most int) string { return string(r.Bytes(most)) }
