package egress

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/secret"
)

// sendMasked hides each of a host's secrets, whichever request it is echoed to.
func (p *proxy) sendMasked(r *http.Request, bound []secret.Bound) (*http.Response, error) {
	m := new(secret.Mask)
	for _, b := range bound {
		for _, value := range b.Given() {
			m.Add(value)
		}
	}
	resp, err := p.transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	maskHeader(m, resp.Header)
	var plain io.Reader = resp.Body
	switch coding := strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ",")); {
	case coding == "" || coding == "identity" || resp.Body == http.NoBody:
	case coding == "gzip":
		plain, err = gzip.NewReader(resp.Body)
		resp.ContentLength = -1
		resp.Header.Del("Content-Length")
		resp.Header.Del("Content-Encoding")
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		_ = resp.Body.Close()
		return nil, failed("it compressed its reply unasked, so that a secret in it could not be masked")
	}
	body := maskedBody{m.Reader(plain), resp.Body, func() { maskHeader(m, resp.Trailer) }}
	if socket, upgraded := resp.Body.(io.Writer); upgraded {
		body.Reader = &frames{mask: m, from: bufio.NewReader(plain)}
		resp.Body = struct {
			maskedBody
			io.Writer
		}{body, socket}
	} else {
		resp.Body = body
	}
	return resp, nil
}

func maskHeader(m *secret.Mask, h http.Header) {
	for name, values := range h {
		if m.Within(name) {
			delete(h, name)
		}
		for i, value := range values {
			values[i] = m.String(value)
		}
	}
}

// maskedBody also masks the trailer, which is read once the body is closed.
type maskedBody struct {
	io.Reader
	body   io.Closer
	closed func()
}

func (b maskedBody) Close() error {
	defer b.closed()
	return b.body.Close()
}

// frames masks each frame of a WebSocket by itself. As one stream, a message that
// ends as a secret begins would be held back until the next.
type frames struct {
	mask    *secret.Mask
	from    *bufio.Reader
	head    []byte
	payload io.Reader
}

func (f *frames) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		switch {
		case len(f.head) > 0:
			n = copy(p, f.head)
			f.head = f.head[n:]
		case f.payload == nil:
			err = f.next()
		default:
			if n, err = f.payload.Read(p); err == io.EOF { //nolint:errorlint // A reader never wraps it.
				f.payload, err = nil, nil
			}
		}
	}
	return n, err
}

// next reads the head of a frame, as in RFC 6455.
func (f *frames) next() error {
	start, err := f.from.Peek(2)
	if err != nil {
		return err
	} else if start[0]&0x70 != 0 || start[1]&0x80 != 0 {
		return errors.New("the host sent a frame that is compressed or scrambled")
	}
	var length [8]byte
	short := start[1]
	head := make([]byte, 2+map[byte]int{126: 2, 127: 8}[short])
	if _, err := io.ReadFull(f.from, head); err != nil {
		return err
	}
	length[7] = short
	copy(length[10-len(head):], head[2:])
	f.head, f.payload = head, f.mask.Reader(io.LimitReader(f.from, int64(binary.BigEndian.Uint64(length[:]))))
	return nil
}
