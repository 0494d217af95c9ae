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

// quiet keeps what a program or a host does wrong out of the log.
var quiet = log.New(io.Discard, "", 0)

// proxy passes on the requests of one connection, to its host and no other.
type proxy struct {
	*connection
	// secure says that Carrel has ended the program's TLS, and so may add secrets.
	secure    bool
	transport *http.Transport
	// confirmed holds the repositories that this connection may use a secret for.
	// Requests come one at a time.
	confirmed map[string]bool
}

// serveHTTP reads every request, since each names a host of its own.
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
	reverse := &httputil.ReverseProxy{Rewrite: p.direct, Transport: p, FlushInterval: -1, ErrorLog: quiet}
	listener := &single{conn: &served{Conn: conn, done: make(chan struct{})}}
	server := &http.Server{
		ReadHeaderTimeout: helloTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader, ErrorLog: quiet,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Content-Type"] = nil // Or Go would guess one.
			// Or the start of a reply would discard the rest of the request.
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

// direct changes nothing of a request but what it must.
func (p *proxy) direct(pr *httputil.ProxyRequest) {
	out := pr.Out
	out.URL.Scheme, out.URL.Host, out.URL.User, out.URL.RawQuery = "http", p.request.Subject, nil, pr.In.URL.RawQuery
	if p.secure {
		out.URL.Scheme = "https"
	}
	// Any other upgrade, such as to HTTP/2, could name hosts unseen.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
}

// RoundTrip answers with the reason where there is no reply from the host.
func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	// A context of its own has no hook to pass on 1xx replies, which would not be masked.
	ctx, cancel := context.WithCancel(p.ctx)
	context.AfterFunc(r.Context(), cancel)
	resp, err := p.forward(r.WithContext(ctx))
	if err == nil || ctx.Err() != nil {
		return resp, err
	}
	refused, ok := errors.AsType[*refusal](err)
	if bad, isCertificate := errors.AsType[*tls.CertificateVerificationError](err); isCertificate {
		refused = failed("its certificate is not trusted, so nothing was sent (" + strconv.QuoteToASCII(bad.Err.Error()[:min(len(bad.Err.Error()), 200)]) + ")")
	} else if !ok {
		// The error could quote the host's own words.
		refused = failed("it closed the connection, or did not answer in HTTP")
	}
	p.record(refused)
	resp = refusalReply(p.words(refused))
	resp.Request = r
	return resp, nil
}

func (p *proxy) forward(r *http.Request) (*http.Response, error) {
	name, port, hasPort := strings.Cut(r.Host, ":")
	if named, _ := hostname.Canonical(name); r.ProtoMajor > 1 {
		return nil, denied("HTTP/2 is carried only within TLS, since its requests cannot be checked")
	} else if named != p.host || hasPort && port != strconv.Itoa(int(p.port)) {
		return nil, denied("the Host header is not the name that was looked up")
	} else if r.Method == http.MethodConnect || r.URL.Opaque != "" {
		return nil, denied("a host is not a tunnel to others")
	}
	if p.secure {
		return p.forwardWithSecrets(r)
	}
	return p.transport.RoundTrip(r)
}
