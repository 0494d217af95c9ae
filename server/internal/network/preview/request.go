package preview

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/protocol"
)

// present makes a request look as it would if the browser and the app were on
// one machine. Dev servers refuse any mix of that with the public name.
func (p *Proxy) present(pr *httputil.ProxyRequest) {
	out, v := pr.Out, visitOf(pr.In)
	host, h := localHost(v.Port), out.Header
	out.URL.Scheme, out.URL.Host, out.Host = "http", host, host
	// The proxy reads nothing in the query, so it need not be tidied.
	out.URL.RawQuery = pr.In.URL.RawQuery

	for name := range h {
		if isForwarding(name) {
			delete(h, name)
		}
	}
	h.Set("X-Forwarded-Host", host)
	h.Set("X-Forwarded-Port", strconv.Itoa(v.Port))
	h.Set("X-Forwarded-Proto", "http")
	h.Set("X-Forwarded-For", "127.0.0.1")

	if port, ok := v.portOf(h.Get("Origin")); ok {
		h.Set("Origin", "http://"+localHost(port))
	}
	editHeader(h, "Referer", v.presentReferer)
	editHeader(h, "Cookie", withoutOwnCookies)
	editHeader(h, "Authorization", func(value string) string {
		if p.isCredential(out.Context(), value) {
			return ""
		}
		return value
	})
	if p.Instrument != nil {
		p.Instrument.Prepare(out, v.Target)
	}
}

// isForwarding also knows names with underscores, which CGI reads as dashes.
func isForwarding(name string) bool {
	name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	return strings.HasPrefix(name, "X-Forwarded-") || name == "Forwarded" || name == "X-Real-Ip" || name == protocol.OperatorHeader
}

func (v *visit) presentReferer(referer string) string {
	if strings.HasPrefix(referer, v.IDE+"/") || strings.Contains(referer, EnterPath) {
		return ""
	}
	if port, ok := v.portOf(referer); ok {
		_, rest := splitAuthority(strings.TrimPrefix(referer, v.site.scheme+"://"))
		return "http://" + localHost(port) + rest
	}
	return referer
}

// isCredential reports whether an Authorization header holds one of Carrel's.
func (p *Proxy) isCredential(ctx context.Context, header string) bool {
	_, token, _ := strings.Cut(header, " ")
	token = strings.TrimSpace(token)
	if auth.API.Has(token) || auth.Login.Has(token) || auth.Ticket.Has(token) {
		return true
	}
	_, err := p.Auth.Verify(ctx, token)
	return !errors.Is(err, auth.ErrInvalid)
}

// editHeader changes each value of a header, and drops those that become empty.
func editHeader(h http.Header, name string, edit func(string) string) {
	values := h[name]
	delete(h, name)
	for _, value := range values {
		if value = edit(value); value != "" {
			h[name] = append(h[name], value)
		}
	}
}

// without drops some of the parts of a list, and leaves the rest as written.
func without(list, separator string, drop func(part string) bool) string {
	var kept []string
	for part := range strings.SplitSeq(list, separator) {
		if !drop(strings.TrimSpace(part)) {
			kept = append(kept, part)
		}
	}
	return strings.TrimSpace(strings.Join(kept, separator))
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

// isOwnCookie also knows a cookie with no name, which is sent as its value.
func isOwnCookie(pair string) bool {
	pair = strings.TrimLeft(pair, "= \t")
	return hasPrefixFold(pair, ownCookies) || strings.HasPrefix(pair, plainCookie+"=")
}

func withoutOwnCookies(header string) string { return without(header, ";", isOwnCookie) }

// upload is a request's body, which the app may answer before it has read.
type upload struct {
	io.ReadCloser
	ended atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	u.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

// closeIfUnread ends the connection after the reply. In full duplex, net/http
// cannot go on to another request past a body that is left.
func (u *upload) closeIfUnread(reply http.Header) {
	if u != nil && !u.ended.Load() {
		reply.Set("Connection", "close")
	}
}
