package egress

import (
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/network/secret"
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
