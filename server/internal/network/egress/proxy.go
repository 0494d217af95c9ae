package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/network/hostname"
)

const (
	// idleTimeout is how long a connection may go without a request.
	idleTimeout = 5 * time.Minute
	// drainTime is how long the rest of a request may take once it has been answered.
	drainTime = time.Second
)

// discardLog keeps the errors that a program or a host causes out of the server's log.
var discardLog = log.New(io.Discard, "", 0)

// proxy passes on the requests of one connection, to its host and no other.
type proxy struct {
	*connection
	// secure is true if Carrel has terminated the program's TLS, and so can add secrets.
	secure    bool
	transport *http.Transport
	// confirmed holds the repositories that this connection may use a secret for.
	// Requests come one at a time.
	confirmed map[string]bool
}

// serveHTTP parses every request on the connection, because each request has its own Host header to check.
func (c *connection) serveHTTP(conn net.Conn, secure bool) {
	p := &proxy{connection: c, secure: secure, confirmed: map[string]bool{}, transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			out, refused := c.dial()
			if refused != nil {
				return nil, refused
			}
			return out, nil
		},
		TLSHandshakeTimeout: dialTimeout, DisableCompression: true, MaxResponseHeaderBytes: maxHeader, ReadBufferSize: 32 << 10,
	}}
	if secure {
		p.transport.TLSClientConfig = &tls.Config{RootCAs: c.roots()}
	}
	defer p.transport.CloseIdleConnections()
	reverse := &httputil.ReverseProxy{Rewrite: p.rewriteRequest, Transport: p, FlushInterval: -1, ErrorLog: discardLog}
	listener := &singleConnListener{conn: &servedConn{Conn: conn, done: make(chan struct{})}}
	server := &http.Server{
		ReadHeaderTimeout: helloTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader, ErrorLog: discardLog,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Content-Type"] = nil // Otherwise net/http would guess a type.
			// Otherwise starting the reply would discard the rest of the request's body.
			_ = http.NewResponseController(w).EnableFullDuplex()
			defer func() {
				// Closing reads the rest, and the program may be waiting for the end of the reply.
				defer time.AfterFunc(drainTime, listener.conn.stopReading).Stop()
				_ = r.Body.Close()
			}()
			sent := *r
			sent.Body = io.NopCloser(r.Body)
			reverse.ServeHTTP(w, &sent)
		}),
	}
	_ = server.Serve(listener)
}

// rewriteRequest directs a request to the connection's host, and changes as little else as possible.
func (p *proxy) rewriteRequest(pr *httputil.ProxyRequest) {
	out := pr.Out
	out.URL.Scheme, out.URL.Host, out.URL.User, out.URL.RawQuery = "http", p.request.Subject, nil, pr.In.URL.RawQuery
	if p.secure {
		out.URL.Scheme = "https"
	}
	// After any other upgrade, such as to HTTP/2, the program could name hosts that are not checked.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
}

// RoundTrip forwards a request. If the request is refused or the host does not reply, it returns a reply that
// gives the reason.
func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	// Unlike the context of r, this context has no trace hook that passes on 1xx replies, which would not be
	// masked.
	ctx, cancel := context.WithCancel(p.ctx)
	context.AfterFunc(r.Context(), cancel)
	resp, err := p.forward(r.WithContext(ctx))
	if err == nil && resp.StatusCode == http.StatusSwitchingProtocols {
		// The transport has handed the connection over, and ReverseProxy does not close it if it refuses the upgrade.
		upgraded := resp.Body
		context.AfterFunc(ctx, func() { _ = upgraded.Close() })
	}
	if err == nil || ctx.Err() != nil {
		return resp, err
	}
	refused, ok := errors.AsType[*refusal](err)
	if bad, isCertificate := errors.AsType[*tls.CertificateVerificationError](err); isCertificate {
		cause := bad.Err.Error()
		refused = failed("its certificate is not trusted, so nothing was sent (" + strconv.QuoteToASCII(cause[:min(len(cause), 200)]) + ")")
	} else if !ok {
		// The error could quote the host's own words.
		refused = failed("it closed the connection, or did not answer in HTTP")
	}
	p.record(refused)
	resp = refusalReply(p.describeRefusal(refused))
	resp.Request = r
	return resp, nil
}

func (p *proxy) forward(r *http.Request) (*http.Response, error) {
	name, port, hasPort := strings.Cut(r.Host, ":")
	named, _ := hostname.Canonical(name)
	switch {
	case r.ProtoMajor > 1:
		return nil, denied("HTTP/2 is carried only within TLS, since its requests cannot be checked")
	case named != p.host || hasPort && port != strconv.Itoa(int(p.port)):
		return nil, denied("the Host header is not the name that was looked up")
	case r.Method == http.MethodConnect || r.URL.Opaque != "":
		return nil, denied("a host is not a tunnel to others")
	}
	if p.secure {
		return p.forwardWithSecrets(r)
	}
	return p.transport.RoundTrip(r)
}
