package egress

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/secret"
	"github.com/carrel-dev/carrel/server/internal/secret/binding"
	"github.com/carrel-dev/carrel/server/protocol"
)

var (
	// credentials are dropped from a request that gets a secret, or a program could
	// act on the same host as someone else.
	credentials = []string{"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token"}
	// overrides would make it another request than the one that was checked.
	overrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url", "X-Host"}
)

// forwardWithSecrets looks at the bindings anew for each request.
func (p *proxy) forwardWithSecrets(r *http.Request) (*http.Response, error) {
	bound, path := p.secrets(), binding.Normalise(r.URL.EscapedPath())
	repository := binding.Repository(r.Method, p.request.Subject, path, r.URL.RawQuery)
	due := slices.DeleteFunc(slices.Clone(bound), func(b secret.Bound) bool {
		return !binding.Covers(b.Binding, r.Method, path) || b.Git && repository == ""
	})
	if len(due) == 0 && carriesPlaceholder(r.Header) {
		return nil, denied("its secret is not bound to this method and path")
	}
	// What is compressed cannot be searched for a secret.
	r.Header.Set("Accept-Encoding", "identity")
	r.Header.Del("Sec-Websocket-Extensions")

	if slices.ContainsFunc(due, func(b secret.Bound) bool { return b.Git }) && !p.confirmed[repository] {
		request := gate.Request{Asker: p.who, Kind: protocol.AskGit, Subject: repository}
		if p.Gate.Judge(request).Verdict != protocol.VerdictAllow {
			// A public repository needs no secret, and so no question.
			resp, err := p.transport.RoundTrip(r)
			if err != nil || resp.StatusCode != http.StatusUnauthorized || r.Method != http.MethodGet || r.ContentLength != 0 {
				return mask(resp, err, bound)
			}
			_ = resp.Body.Close()
		}
		if _, refused := p.ask(r.Context(), request); refused != nil {
			refused.reason = "git may not use the token for " + repository + ": " + refused.reason
			return nil, refused
		}
		p.confirmed[repository] = true
	}
	r = r.Clone(r.Context())
	if err := p.addSecrets(r, due, path); err != nil {
		return nil, err
	}
	resp, err := p.transport.RoundTrip(r)
	return mask(resp, err, bound)
}

func carriesPlaceholder(h http.Header) bool {
	_, password, _ := (&http.Request{Header: h}).BasicAuth()
	for _, values := range h {
		if strings.Contains(strings.Join(values, "")+password, secret.Placeholder) {
			return true
		}
	}
	return false
}

func (p *proxy) addSecrets(r *http.Request, due []secret.Bound, path string) error {
	if len(due) == 0 {
		return nil
	}
	for name := range r.Header {
		// CGI reads an underscore as a hyphen.
		plain := http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		if slices.Contains(credentials, plain) || slices.Contains(overrides, plain) || slices.ContainsFunc(due, func(b secret.Bound) bool { return b.Header == plain }) {
			delete(r.Header, name)
		}
	}
	// Of two for one header, the first counts.
	for _, b := range slices.Backward(due) {
		value, err := b.Value()
		if err != nil {
			p.Log.Error("a secret cannot be read", "secret", b.Name, "error", err)
			return failed("the secret " + b.Name + " cannot be read, and the server's log says why")
		}
		receipt := p.Gate.Receipt(p.request, gate.Allow, "the secret is bound to it")
		receipt.Action, receipt.Detail["secret"], receipt.Detail["method"] = "secret.use", b.Name, r.Method[:min(len(r.Method), 16)]
		if err := p.Gate.Receipts.FoldOn(p.request.Subject+" "+b.Name, receipt); err != nil {
			return failed("the server could not write the receipt")
		}
		r.Header.Set(b.Header, binding.Credential(b.Binding, value))
		if len(b.Paths) > 0 || b.Git {
			r.URL.Path, r.URL.RawPath = path, "" // The host gets the very path that was checked.
		}
		p.traffic.update(func() { p.flow.Secret = b.Name })
	}
	return nil
}

// mask hides each of a host's secrets, whichever request it is echoed to.
func mask(resp *http.Response, err error, bound []secret.Bound) (*http.Response, error) {
	if err != nil {
		return nil, err
	}
	m := new(secret.Mask)
	for _, b := range bound {
		if value, err := b.Value(); err == nil {
			m.Add(value)
		}
	}
	maskHeader(m, resp.Header)
	var plain io.Reader = resp.Body
	switch coding := strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ",")); {
	case coding == "" || coding == "identity" || resp.Body == http.NoBody:
	case coding == "gzip":
		plain, err = gzip.NewReader(resp.Body)
		resp.ContentLength = -1
		resp.Header.Del("Content-Length")
		resp.Header.Del("Content-Encoding")
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		_ = resp.Body.Close()
		return nil, failed("it compressed its reply unasked, so that a secret in it could not be masked")
	}
	body := maskedBody{m.Reader(plain), resp.Body, func() { maskHeader(m, resp.Trailer) }}
	if socket, upgraded := resp.Body.(io.Writer); upgraded {
		resp.Body = struct {
			maskedBody
			io.Writer
		}{body, socket}
	} else {
		resp.Body = body
	}
	return resp, nil
}

func maskHeader(m *secret.Mask, h http.Header) {
	for _, values := range h {
		for i, value := range values {
			values[i] = m.String(value)
		}
	}
}

// maskedBody also masks the trailer, which is read once the body is closed.
type maskedBody struct {
	io.Reader
	body   io.Closer
	closed func()
}

func (b maskedBody) Close() error {
	defer b.closed()
	return b.body.Close()
}
