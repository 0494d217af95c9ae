package console

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
)

// maxHead bounds how much of a page is parsed, and so how much is ever held.
const maxHead = 1 << 20

var errLongHead = errors.New("the head is too long to parse")

// newSource buffers r. An error that Peek encounters is returned again by the next Read.
func newSource(r io.Reader) *bufio.Reader { return bufio.NewReader(&stickyErrorReader{r: r}) }

type stickyErrorReader struct {
	r   io.Reader
	err error
}

func (s *stickyErrorReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
	}
	return n, s.err
}

// startsWith reports whether the input starts with prefix. It waits for no more bytes than it needs to decide.
func startsWith(in *bufio.Reader, prefix string) bool {
	for n := 1; n <= len(prefix); n++ {
		if head, _ := in.Peek(n); string(head) != prefix[:n] {
			return false
		}
	}
	return true
}

// tagFeeder gives a tokenizer nothing past the next '>'. The bytes after a tag therefore stay in the source, where
// the rewriter can inspect them without waiting for more.
type tagFeeder struct {
	in   *bufio.Reader
	left int
	// err is set once the tokenizer has asked for more than there is.
	err error
}

func (f *tagFeeder) Read(p []byte) (int, error) {
	if f.left <= 0 {
		f.err = errLongHead
	} else {
		_, f.err = f.in.Peek(1)
	}
	if f.err != nil {
		return 0, f.err
	}
	ready, _ := f.in.Peek(min(f.in.Buffered(), len(p), f.left))
	if end := bytes.IndexByte(ready, '>'); end >= 0 {
		ready = ready[:end+1]
	}
	f.left -= len(ready)
	return f.in.Read(p[:len(ready)])
}

// ifHTML applies change to a body whose first read looks like HTML.
func ifHTML(body io.Reader, change func(io.Reader) io.Reader) io.Reader {
	return deferredReader(sync.OnceValue(func() io.Reader {
		in := newSource(body)
		_, _ = in.Peek(1)
		if first, _ := in.Peek(in.Buffered()); strings.HasPrefix(http.DetectContentType(first), "text/html") {
			return change(in)
		}
		return in
	}))
}

// deferredReader is a reader that is chosen by its first Read.
type deferredReader func() io.Reader

func (d deferredReader) Read(p []byte) (int, error) { return d().Read(p) }
