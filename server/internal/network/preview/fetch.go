package preview

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
)

// maxLines bounds a fetcher's connections. More requests at once go to the transport, which queues them.
const maxLines = 32

// fetcher makes requests that have no body, which are nearly all of a page's, on the caller's own
// goroutine. http.Transport passes each through two more, to watch its idle connections. The link
// can say whether one is still quiet, so none needs watching.
type fetcher struct {
	dial func(ctx context.Context, address string) (*conn, error)

	mu   sync.Mutex
	idle []*line // The latest is last.
	// open counts the lines, idle or not.
	open int
}

// line is a connection that is used for one request after another.
type line struct {
	*conn
	fetcher *fetcher
	address string
	// budget is what a reply's header may still take.
	budget io.LimitedReader
	in     *bufio.Reader
	out    *bufio.Writer
	expiry *time.Timer
	end    func()
}

var errNotFetched = errors.New("the request is for the transport")

func (f *fetcher) fetch(ctx context.Context, r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead || r.Body != nil || len(r.Header["Upgrade"]) > 0 {
		return nil, errNotFetched
	}
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		l := f.takeIdle(r.URL.Host)
		used := l != nil
		if !used {
			var err error
			if l, err = f.newLine(ctx, r.URL.Host); err != nil {
				return nil, err
			}
		}
		keep := context.AfterFunc(ctx, l.end)
		resp, err := l.exchange(r)
		if err == nil {
			resp.Body = &replyBody{Reader: resp.Body, line: l, keep: keep, reusable: !resp.Close && !r.Close, whole: resp.Body == http.NoBody}
			return resp, nil
		}
		keep()
		l.end()
		// The app may have closed a used line just as the request was sent.
		if !used || l.budget.N < maxReplyHeader || ctx.Err() != nil {
			return nil, err
		}
	}
}

func (f *fetcher) takeIdle(address string) *line {
	for {
		f.mu.Lock()
		i := len(f.idle) - 1
		for i >= 0 && f.idle[i].address != address {
			i--
		}
		if i < 0 {
			f.mu.Unlock()
			return nil
		}
		l := f.idle[i]
		f.idle = slices.Delete(f.idle, i, i+1)
		f.mu.Unlock()
		// What an app sends unasked must not pass for the next reply.
		if l.expiry.Stop() && l.in.Buffered() == 0 && l.quiet() {
			return l
		}
		l.end()
	}
}

func (f *fetcher) newLine(ctx context.Context, address string) (*line, error) {
	l := &line{fetcher: f, address: address}
	f.mu.Lock()
	f.open++
	full := f.open > maxLines
	f.mu.Unlock()
	err := errNotFetched
	if !full {
		l.conn, err = f.dial(ctx, address)
	}
	if err != nil {
		f.forget(l)
		return nil, err
	}
	l.budget.R, l.in, l.out = l.conn, bufio.NewReaderSize(&l.budget, 16<<10), bufio.NewWriter(l.conn)
	l.end = sync.OnceFunc(func() {
		_ = l.Close()
		f.forget(l)
	})
	l.expiry = time.AfterFunc(idleTimeout, l.end)
	l.expiry.Stop()
	return l, nil
}

func (f *fetcher) forget(l *line) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open, f.idle = f.open-1, slices.DeleteFunc(f.idle, func(other *line) bool { return other == l })
}

// exchange passes over interim replies, as far as the budget goes.
func (l *line) exchange(r *http.Request) (*http.Response, error) {
	l.budget.N = maxReplyHeader
	if err := errors.Join(r.Write(l.out), l.out.Flush()); err != nil {
		return nil, err
	}
	for {
		switch resp, err := http.ReadResponse(l.in, r); {
		case err != nil:
			return nil, err
		case resp.StatusCode == http.StatusSwitchingProtocols:
			return nil, errors.New("the app switched protocols unasked")
		case resp.StatusCode/100 != 1:
			l.budget.N = math.MaxInt64
			return resp, nil
		}
	}
}

// replyBody gives its line back if it was read to the end. It never closes the body
// that it wraps, which would read all that is left.
type replyBody struct {
	io.Reader
	line *line
	// keep reports whether the request's end has left the line open.
	keep            func() bool
	reusable, whole bool
	closing         sync.Once
	// err is kept, since net/http's body says only once that it was cut short, and then io.EOF.
	err error
}

func (b *replyBody) Read(p []byte) (n int, err error) {
	if b.err == nil {
		n, b.err = b.Reader.Read(p)
		b.whole = errors.Is(b.err, io.EOF)
	}
	return n, b.err
}

func (b *replyBody) Close() error {
	b.closing.Do(func() {
		l, f := b.line, b.line.fetcher
		if !b.keep() || !b.whole || !b.reusable {
			l.end()
			return
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.idle = append(f.idle, l)
		l.expiry.Reset(idleTimeout)
	})
	return nil
}
