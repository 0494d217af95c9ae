package console

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxDecoded bounds what one compressed page expands to.
	maxDecoded = 256 << 20
	// maxDecoders bounds the compressed pages that a session reads at once.
	// Each may hold a window of up to 16 MiB.
	maxDecoders = 8
	// maxZstdWindow is the most that HTTP allows (RFC 9659).
	maxZstdWindow = 8 << 20
)

var errTooLarge = fmt.Errorf("a compressed page expands to more than %d bytes", maxDecoded)

var codings = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    openGzip,
	"x-gzip":  openGzip,
	"deflate": openDeflate,
	"br":      func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r io.Reader) (io.Reader, error) {
		// With a concurrency of one it starts no goroutine, and needs no Close.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	},
}

func openGzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// openDeflate takes the zlib form that the standard asks for, and the bare
// form that some servers send.
func openDeflate(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(2)
	if err != nil {
		return nil, err
	}
	if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

// decoded returns body without its Content-Encoding. It reports false for a
// coding that it does not know, or when slots is full.
func decoded(body io.ReadCloser, encoding []string, slots chan struct{}) (io.ReadCloser, bool) {
	name := strings.ToLower(strings.TrimSpace(strings.Join(encoding, ",")))
	if name == "" || name == "identity" {
		return body, true
	}
	open := codings[name]
	if open == nil {
		return nil, false
	}
	select {
	case slots <- struct{}{}:
	default:
		return nil, false
	}
	return &decoder{
		plain: lazily(func() (io.Reader, error) { return open(body) }),
		body:  body, left: maxDecoded, release: sync.OnceFunc(func() { <-slots }),
	}, true
}

type decoder struct {
	plain   io.Reader
	body    io.Closer
	left    int
	release func()
}

func (d *decoder) Read(p []byte) (int, error) {
	n, err := d.plain.Read(p)
	if d.left -= n; d.left < 0 {
		return 0, errTooLarge
	}
	return n, err
}

func (d *decoder) Close() error {
	d.release()
	return d.body.Close()
}

// lazily returns a reader that is opened by its first Read, because opening
// waits for the app's first bytes.
func lazily(open func() (io.Reader, error)) io.Reader { return lazyReader(sync.OnceValues(open)) }

type lazyReader func() (io.Reader, error)

func (open lazyReader) Read(p []byte) (int, error) {
	r, err := open()
	if err != nil {
		return 0, err
	}
	return r.Read(p)
}
