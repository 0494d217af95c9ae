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

// newSource buffers r. An error that a Peek meets comes again at the next Read.
func newSource(r io.Reader) *bufio.Reader { return bufio.NewReader(&sticky{r: r}) }

type sticky struct {
	r   io.Reader
	err error
}

func (s *sticky) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
	}
	return n, s.err
}

// startsWith waits for no more bytes than it needs to tell.
func startsWith(in *bufio.Reader, prefix string) bool {
	for n := 1; n <= len(prefix); n++ {
		if head, _ := in.Peek(n); string(head) != prefix[:n] {
			return false
		}
	}
	return true
}

// feeder gives a tokenizer nothing past the next '>'. So what follows a tag is
// still in the source, where it can be judged before more of it has arrived.
type feeder struct {
	in   *bufio.Reader
	left int
	// err is set once the tokenizer has asked for more than there is.
	err error
}

func (f *feeder) Read(p []byte) (int, error) {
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
	return deferred(sync.OnceValue(func() io.Reader {
		in := newSource(body)
		_, _ = in.Peek(1)
		if first, _ := in.Peek(in.Buffered()); strings.HasPrefix(http.DetectContentType(first), "text/html") {
			return change(in)
		}
		return in
	}))
}

// deferred is a reader that is not chosen until it is read.
type deferred func() io.Reader

func (d deferred) Read(p []byte) (int, error) { return d().Read(p) }
