package console

import (
	"bytes"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/carrel-dev/carrel/server/internal/network/preview"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	plainPage = "<!doctype html><head></head><p>hello"
	ourTag    = `<script src="/__carrel/console.js" data-ide="https://ide.test" data-port="3000"></script>`
	navigate  = "Sec-Fetch-Mode: navigate"
)

var (
	target       = preview.Target{Session: "one", Port: 3000, Origin: "https://3000-one.ide.test", IDE: "https://ide.test"}
	injectedPage = strings.Replace(plainPage, "<head>", "<head>"+ourTag, 1)
)

func stoppedClock() time.Time { return time.Unix(1_800_000_000, 0) }

func newInstrument() *Instrument {
	return NewInstrument(NewStore(func(string) bool { return true }, stoppedClock), []byte("script()"))
}

// headers reads lines of "Name: value".
func headers(lines string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		h.Set(name, value)
	}
	return h
}

// reply returns an app's HTML page after Rewrite has seen it.
func reply(t *testing.T, in *Instrument, requestHeaders string, status int, responseHeaders string, body io.Reader) http.Response {
	t.Helper()
	resp := &http.Response{
		StatusCode: status, Header: headers("Content-Type: text/html\nContent-Length: 1\nETag: \"a\"\n" + responseHeaders),
		ContentLength: 1, Body: io.NopCloser(body), Request: &http.Request{Method: http.MethodGet, Header: headers(requestHeaders)},
	}
	resp.Request.Method = cmp.Or(resp.Request.Header.Get("Method"), http.MethodGet)
	if err := in.Rewrite(resp, target); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	return *resp
}

func TestOnlyPagesGetTheScript(t *testing.T) {
	for _, c := range []struct {
		requestHeaders  string
		status          int
		responseHeaders string
		want            string
	}{
		{navigate, 200, "", injectedPage},
		{navigate, 500, "Content-Type: TEXT/HTML; charset=utf-8; broken", injectedPage},
		{navigate, 200, "Content-Disposition: inline; filename=attachment", injectedPage},
		{navigate, 200, policyHeader + ": sandbox allow-scripts allow-same-origin", injectedPage},
		{"Accept: text/html,*/*", 200, "", injectedPage},
		{"Accept: text/html\nSec-Fetch-Mode: cors", 200, "", plainPage},
		{"Accept: text/html\nX-Requested-With: XMLHttpRequest", 200, "", plainPage},
		{"Accept: */*", 200, "", injectedPage},
		{navigate + "\nMethod: HEAD", 200, "Content-Encoding: gzip", ""},
		{navigate, 206, "", plainPage},
		{navigate, 304, "", plainPage},
		{navigate, 302, "Location: /", plainPage},
		{navigate, 200, "Content-Type: text/plain", plainPage},
		{navigate, 200, "Content-Type: application/xhtml+xml", plainPage},
		{navigate, 200, "Content-Disposition: Attachment; filename=a b", plainPage},
		{navigate, 200, "Content-Encoding: compress", plainPage},
		{navigate, 200, policyHeader + ": img-src *, sandbox allow-scripts", plainPage},
	} {
		body := strings.NewReader(plainPage[:min(len(plainPage), len(c.want))])
		resp := reply(t, newInstrument(), c.requestHeaders, c.status, c.responseHeaders, body)
		got, err := io.ReadAll(resp.Body)
		if string(got) != c.want || err != nil {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
		kept := c.want == plainPage
		if h := resp.Header; (h.Get("ETag") != "") != kept || (h.Get("Content-Length") != "") != kept || (resp.ContentLength == 1) != kept {
			t.Errorf("%+v: the headers are %v", c, h)
		}
	}
}

func TestAPageAndTheSameHTMLAsDataShareNoCacheEntry(t *testing.T) {
	for requestHeaders, want := range map[string]string{navigate: "identity", "Sec-Fetch-Mode: cors": `gzip"a"then`} {
		r := &http.Request{Header: headers(requestHeaders + "\nAccept-Encoding: gzip\nIf-None-Match: \"a\"\nIf-Modified-Since: then")}
		newInstrument().Prepare(r, target)
		if got := r.Header.Get("Accept-Encoding") + r.Header.Get("If-None-Match") + r.Header.Get("If-Modified-Since"); got != want {
			t.Errorf("%s: the app is sent %v", requestHeaders, r.Header)
		}
		if h := reply(t, newInstrument(), requestHeaders, 200, "", http.NoBody).Header; h.Get("Vary") != "Sec-Fetch-Mode" {
			t.Errorf("%s: the browser is sent %v", requestHeaders, h)
		}
	}
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

func TestCompressedPagesStream(t *testing.T) {
	for coding, open := range map[string]func(io.Writer) compressor{
		"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
		"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
		"DEFLATE": func(w io.Writer) compressor { c, _ := flate.NewWriter(w, 1); return c },
		"br":      func(w io.Writer) compressor { return brotli.NewWriter(w) },
		"zstd":    func(w io.Writer) compressor { c, _ := zstd.NewWriter(w, zstd.WithWindowSize(1<<16)); return c },
	} {
		// The second part is not written until the first has come out.
		var wire bytes.Buffer
		app := open(&wire)
		resp := reply(t, newInstrument(), navigate, 200, "Content-Encoding: "+coding, &wire)
		_, _ = io.WriteString(app, plainPage)
		_ = app.Flush()
		first := make([]byte, len(injectedPage))
		_, firstErr := io.ReadFull(resp.Body, first)
		_, _ = io.WriteString(app, " again")
		_ = app.Close()
		rest, err := io.ReadAll(resp.Body)
		if string(first) != injectedPage || string(rest) != " again" || cmp.Or(firstErr, err) != nil ||
			resp.Header.Get("Content-Encoding") != "" {
			t.Errorf("%s: got %q, %v, then %q, %v", coding, first, firstErr, rest, err)
		}
		damaged := reply(t, newInstrument(), navigate, 200, "Content-Encoding: "+coding, strings.NewReader("\xff\xff damaged"))
		if _, err := io.ReadAll(damaged.Body); err == nil {
			t.Errorf("%s: a damaged page ended as if it were whole", coding)
		}
	}
}

func TestDecodingIsBounded(t *testing.T) {
	in := newInstrument()
	// A zstd frame with a window of 2^(10+exponent) bytes, and blocks that each repeat one byte 2^17 times.
	frame := func(exponent byte, blocks int) io.Reader {
		header := "\x28\xb5\x2f\xfd\x00" + string([]byte{exponent << 3})
		return strings.NewReader(header + strings.Repeat("\x02\x00\x10x", blocks) + "\x01\x00\x00")
	}
	hugeWindow := reply(t, in, navigate, 200, "Content-Encoding: zstd", frame(20, 1))
	if _, err := io.ReadAll(hugeWindow.Body); !errors.Is(err, zstd.ErrWindowSizeExceeded) {
		t.Errorf("a window of 1 GiB gave %v", err)
	}
	bomb, _ := decodeBody(io.NopCloser(frame(10, 100)), []string{"zstd"}, make(chan struct{}, 1))
	bomb.(*decoder).left = 1 << 20
	if n, err := io.Copy(io.Discard, bomb); n > 1<<20 || !errors.Is(err, errTooLarge) {
		t.Errorf("a bomb gave %d bytes and %v", n, err)
	}

	decodes := func() (http.Response, bool) {
		resp := reply(t, in, navigate, 200, "Content-Encoding: br", http.NoBody)
		return resp, resp.Header.Get("Content-Encoding") == ""
	}
	var last http.Response
	for range maxDecoders - 1 {
		last, _ = decodes()
	}
	if _, ok := decodes(); ok {
		t.Error("a page over the limit was decoded")
	}
	_ = last.Body.Close()
	if _, ok := decodes(); !ok {
		t.Error("a closed page kept its place")
	}
}

func post(in *Instrument, body, requestHeaders string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPost, reportPath, strings.NewReader(body)), httptest.NewRecorder()
	r.Header = headers(requestHeaders)
	in.ServeOwn(w, r, target)
	return w
}

func TestAHostileReportIsRefused(t *testing.T) {
	in := newInstrument()
	const event = `{"level":"info","kind":"console","text":"a"`
	report := func(more string) string { return `{"events":[` + event + more + `}]}` }
	for body, cause := range map[string]string{
		"":                         "",
		"[]":                       "JSON object",
		`{"session":"other"}`:      "unknown key",
		`{"dropped":-1}`:           "dropped",
		report(`,"level":"fatal"`): "level",
		report(`,"kind":"<b>"`):    "kind",
		report(`,"text":"` + strings.Repeat("x", protocol.MaxConsoleText+1) + `"`):  "text",
		report(`,"stack":"` + strings.Repeat("x", protocol.MaxConsoleText+1) + `"`): "stack",
		report(`,"path":"` + strings.Repeat("x", protocol.MaxConsolePath+1) + `"`):  "path",
		report(strings.Repeat("},"+event, protocol.MaxConsoleBatch)):                "events",
		report(`,"a":` + strings.Repeat("[", 1000)):                                 "nested",
		report(strings.Repeat(" ", protocol.MaxConsoleReport)):                      "over the limit",
	} {
		if got := post(in, body, ""); (got.Code/100 == 4) != (cause != "") || !strings.Contains(got.Body.String(), cause) {
			t.Errorf("%.60q: got %d %s", body, got.Code, got.Body)
		}
	}
	if got := post(in, report(""), "Origin: https://4000-one.ide.test"); got.Code != http.StatusForbidden {
		t.Errorf("another port's page got %d", got.Code)
	}
	post(in, report(`,"port":1,"seq":1`), "Origin: "+target.Origin)
	if page, _ := in.store.Log(target.Session).Read(Query{Limit: 10}); len(page.Entries) != 1 || page.Entries[0].Port != target.Port {
		t.Errorf("the log has %+v", page)
	}
	for range reportBurst / minReportCost {
		post(in, "", "")
	}
	if got := post(in, report(""), ""); got.Code != http.StatusTooManyRequests || got.Header().Get("Retry-After") == "" {
		t.Errorf("a report over the rate got %d", got.Code)
	}
}
