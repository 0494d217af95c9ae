package console

import (
	"bufio"
	"bytes"
	"errors"
	"io"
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
