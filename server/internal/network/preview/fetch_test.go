package preview

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/testenv"
)

const hello = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"

// scriptedApp sends each reply as it is written. A "|" at its end hangs up.
type scriptedApp struct {
	fetcher
	t       *testing.T
	replies chan string
	dials   atomic.Int32
	noisy   atomic.Bool
}

func newScriptedApp(t *testing.T, replies ...string) *scriptedApp {
	app := &scriptedApp{t: t, replies: make(chan string, 100)}
	for _, reply := range replies {
		app.replies <- reply
	}
	app.dial = func(context.Context, string) (*conn, error) {
		app.dials.Add(1)
		near, far := net.Pipe()
		context.AfterFunc(t.Context(), func() { _ = far.Close() })
		go func() {
			defer far.Close()
			for in, last := bufio.NewReader(far), false; !last; {
				if _, err := http.ReadRequest(in); err != nil {
					return
				}
				var reply string
				reply, last = strings.CutSuffix(<-app.replies, "|")
				_, _ = io.WriteString(far, reply)
			}
		}()
		return &conn{Conn: near, quiet: func() bool { return !app.noisy.Load() }, release: func() {}}, nil
	}
	return app
}

func (app *scriptedApp) ask(ctx context.Context) (*http.Response, error) {
	return app.fetch(ctx, testenv.Must(http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost:3000/", nil))(app.t))
}

// text is the next reply's body, or "failed".
func (app *scriptedApp) text() string {
	resp, err := app.ask(app.t.Context())
	if err != nil {
		return "failed"
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "failed"
	}
	return string(body)
}

func TestALineIsUsedAgainOnlyAfterAWholeReply(t *testing.T) {
	for name, c := range map[string]struct {
		first, want string
		dials       int32
	}{
		"a length":        {hello, "hello", 1},
		"chunks":          {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "hi", 1},
		"no body":         {"HTTP/1.1 304 Not Modified\r\n\r\n", "", 1},
		"interim replies": {"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + hello, "hello", 1},
		"a late hang-up":  {hello + "|", "hello", 2},
		"no length":       {"HTTP/1.0 200 OK\r\n\r\nall|", "all", 2},
		"a farewell":      {"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", "", 2},
		"a second reply":  {hello + "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong", "hello", 2},
		"a short body":    {strings.TrimSuffix(hello, "o") + "|", "failed", 2},
		"no reply":        {"|", "failed", 2},
		"no HTTP":         {"SSH-2.0\r\n", "failed", 2},
		"an upgrade":      {"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n", "failed", 2},
		"a vast header":   {"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", maxReplyHeader) + "\r\n\r\n", "failed", 2},
		"endless hints":   {strings.Repeat("HTTP/1.1 103 Early Hints\r\n\r\n", maxReplyHeader/16), "failed", 2},
	} {
		app := newScriptedApp(t, c.first, hello)
		if first, second := app.text(), app.text(); first != c.want || second != "hello" || app.dials.Load() != c.dials || app.open != 1 {
			t.Errorf("%s: got %q and %q after %d dials, with %d lines open", name, first, second, app.dials.Load(), app.open)
		}
	}
}

func TestARequestIsSentAgainOnlyIfNoReplyBegan(t *testing.T) {
	app := newScriptedApp(t, hello, "|", hello, "HTTP/1.1 2|", hello, hello)
	if got := strings.Join([]string{app.text(), app.text(), app.text(), app.text()}, " "); got != "hello hello failed hello" {
		t.Errorf("got %s", got)
	}
	if app.noisy.Store(true); app.text() != "hello" || app.dials.Load() != 4 {
		t.Errorf("a line on which the app had spoken was used: %d dials", app.dials.Load())
	}
}

func TestLinesAreBoundedAndEndWithTheirRequests(t *testing.T) {
	app := newScriptedApp(t)
	ctx, cancel := context.WithCancel(t.Context())
	var bodies []io.ReadCloser
	for range maxLines {
		app.replies <- strings.TrimSuffix(hello, "o")
		bodies = append(bodies, testenv.Must(app.ask(ctx))(t).Body) //nolint:bodyclose // Closed below.
	}
	if _, err := app.ask(ctx); !errors.Is(err, errNotFetched) { //nolint:bodyclose // There is none.
		t.Errorf("beyond the bound, got %v", err)
	}
	testenv.Check(t, bodies[0].Close())
	cancel()
	for _, body := range bodies {
		if _, err := io.ReadAll(body); err == nil {
			t.Error("a reply that was cut off passed for whole")
		}
		testenv.Check(t, body.Close())
	}
	if app.open != 0 || len(app.idle) != 0 {
		t.Errorf("%d lines are open and %d idle", app.open, len(app.idle))
	}
}

func TestAReplyThatWasCutOffStaysSo(t *testing.T) {
	resp := testenv.Must(newScriptedApp(t, strings.TrimSuffix(hello, "o")+"|").ask(t.Context()))(t) //nolint:bodyclose // Closed below.
	defer resp.Body.Close()
	// A reader that peeks, as the console's does, passes over the first error.
	in := bufio.NewReader(resp.Body)
	_, _ = in.Peek(512)
	if body, err := io.ReadAll(in); err == nil {
		t.Errorf("%q passed for whole", body)
	}
}

func TestARequestThatHasEndedWaitsForNoConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := &box{ctx: t.Context(), dials: make(chan struct{})}
		app := &scriptedApp{t: t, fetcher: fetcher{dial: full.dial}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := app.ask(ctx); err == nil || time.Since(start) != time.Second || app.open != 0 { //nolint:bodyclose // There is none.
			t.Errorf("got %v after %v, with %d lines open", err, time.Since(start), app.open)
		}
	})
}

func TestARequestThatHasEndedIsNotSent(t *testing.T) {
	app := newScriptedApp(t, hello, hello)
	app.text()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := app.ask(ctx); !errors.Is(err, context.Canceled) || len(app.replies) != 1 { //nolint:bodyclose // There is none.
		t.Errorf("got %v, and the app has %d replies left", err, len(app.replies))
	}
}

func TestOnePortGetsAtMostHalfOfTheConnections(t *testing.T) {
	if most := maxLines + newTransport(&box{}).MaxConnsPerHost; most > link.MaxDials/2 {
		t.Errorf("one port may have %d", most)
	}
}
