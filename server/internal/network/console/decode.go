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
	// maxDecoded is the most that one compressed page may expand to.
	maxDecoded = 256 << 20
	// maxDecoders bounds the compressed pages that a session reads at once.
	// Each may hold a window of up to 16 MiB.
	maxDecoders = 8
	// maxZstdWindow is the most that HTTP allows (RFC 9659).
	maxZstdWindow = 8 << 20
)

var errTooLarge = fmt.Errorf("a compressed page expands to more than %d bytes", maxDecoded)

var decoderFor = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    openGzip,
	"x-gzip":  openGzip,
	"deflate": openDeflate,
	"br":      func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r io.Reader) (io.Reader, error) {
		// With a concurrency of 1 the decoder starts no goroutine, and needs no Close.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	},
}

func openGzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// openDeflate accepts both the zlib format that the standard requires, and the raw format that some servers send.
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

// decodeBody returns body with its Content-Encoding undone. It reports false if the encoding is unknown, or if the
// semaphore slots is full.
func decodeBody(body io.ReadCloser, encoding []string, slots chan struct{}) (io.ReadCloser, bool) {
	name := strings.ToLower(strings.TrimSpace(strings.Join(encoding, ",")))
	if name == "" || name == "identity" {
		return body, true
	}
	open := decoderFor[name]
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
	d.left -= n
	if d.left < 0 {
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
