package securitytests

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// runApp starts testdata/app.js in a session, on addresses written as HOST,PORT.
func (c *carrel) runApp(session string, addresses ...string) {
	c.t.Helper()
	check(c.t, os.WriteFile(filepath.Join(c.project, "app.js"), must(os.ReadFile("testdata/app.js"))(c.t), 0o644))
	c.connectTo(session).shell().typeLine("node app.js " + strings.Join(addresses, " "))
	eventually(c.t, "the app's ports", func() bool {
		return len(must(c.api.Status(testCtx(c.t), session))(c.t).Ports) == len(addresses)
	})
}

// browser is a browser at one origin. Whatever the host, it dials only Carrel.
type browser struct {
	t              *testing.T
	server         string
	origin, cookie string
}

// newBrowser returns a browser with no cookie.
func (c *carrel) newBrowser(origin string) browser {
	return browser{t: c.t, server: c.address(), origin: origin}
}

// openPreview opens a port of a session, by a link that api asks for.
func (c *carrel) openPreview(api *client.Client, session string, port int) browser {
	c.t.Helper()
	link := must(api.Preview(testCtx(c.t), session, protocol.NewPreview{Port: port}))(c.t)
	v := c.newBrowser(link.Origin)
	header, _ := v.want(http.StatusSeeOther, strings.TrimPrefix(link.URL, link.Origin))
	v.cookie, _, _ = strings.Cut(header.Get("Set-Cookie"), ";")
	return v
}

func (v browser) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", v.server)
}

// header takes lines written as "Name: value".
func (v browser) header(lines []string) http.Header {
	header := http.Header{}
	if v.cookie != "" {
		header.Set("Cookie", v.cookie)
	}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		header.Add(name, value)
	}
	return header
}

// send follows no redirect. The caller closes the body.
func (v browser) send(method, path string, body io.Reader, headers ...string) *http.Response {
	v.t.Helper()
	request := must(http.NewRequestWithContext(testCtx(v.t), method, v.origin+path, body))(v.t)
	request.Header = v.header(headers)
	resp, err := (&http.Transport{DialContext: v.dial, DisableKeepAlives: true}).RoundTrip(request)
	check(v.t, err)
	return resp
}

func (v browser) want(status int, path string, headers ...string) (http.Header, string) {
	v.t.Helper()
	resp := v.send(http.MethodGet, path, nil, headers...)
	defer resp.Body.Close()
	body := string(must(io.ReadAll(resp.Body))(v.t))
	if resp.StatusCode != status {
		v.t.Errorf("%s%s %q: got %d %s, want %d", v.origin, path, headers, resp.StatusCode, body, status)
	}
	return resp.Header, body
}

// echoedRequest is a request as the app got it.
type echoedRequest struct {
	URL, Address string
	Headers      map[string]string
	Size         int64
}

func (v browser) echo(path string, headers ...string) (got echoedRequest) {
	v.t.Helper()
	_, body := v.want(http.StatusOK, path, headers...)
	check(v.t, json.Unmarshal([]byte(body), &got))
	return got
}

// socket returns nil and the status if the upgrade is refused.
func (v browser) socket(headers ...string) (*websocket.Conn, int) {
	v.t.Helper()
	dialer := websocket.Dialer{NetDialContext: v.dial}
	conn, resp, err := dialer.DialContext(testCtx(v.t), "ws"+strings.TrimPrefix(v.origin, "http")+"/", v.header(headers))
	if resp == nil {
		v.t.Fatal(err)
	}
	defer resp.Body.Close()
	if conn != nil {
		v.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, resp.StatusCode
}
