package egress

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/network/secret"
	"github.com/carrel-dev/carrel/server/internal/network/secret/binding"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// slowSecretDelay is how long fetching a secret's value may take before the user is told about the wait.
	slowSecretDelay = 2 * time.Second
	// maxPlaceholders is the most placeholders that are read from one request.
	maxPlaceholders = 32
)

var (
	placeholder = regexp.MustCompile(secret.Placeholder + `(\w*)`)
	// credentialHeaders are removed from a request that gets a secret. Otherwise a program could act as someone
	// else on the same host.
	credentialHeaders = []string{
		"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token",
	}
	// overrideHeaders are removed too, because they make a host handle a different request from the one that was
	// checked.
	overrideHeaders = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url", "X-Host"}
)

// forwardWithSecrets adds the secrets that apply to a request, and sends it. It reads the bindings again for each
// request.
func (p *proxy) forwardWithSecrets(r *http.Request) (*http.Response, error) {
	bound, path := p.secrets(), binding.Normalise(r.URL.EscapedPath())
	repository := binding.Repository(r.Method, p.request.Subject, path, r.URL.RawQuery)
	applicable := slices.DeleteFunc(slices.Clone(bound), func(b secret.Bound) bool {
		return !binding.Covers(b.Binding, r.Method, path) || b.Git && repository == ""
	})
	named := placeholders(r.Header)
	applicable = onePerHeader(applicable, named)
	if len(applicable) == 0 && len(named) > 0 {
		return nil, denied("its secret is not bound to this method and path")
	}
	// A compressed reply cannot be searched for a secret.
	r.Header.Set("Accept-Encoding", "identity")
	r.Header.Del("Sec-Websocket-Extensions")

	if slices.ContainsFunc(applicable, func(b secret.Bound) bool { return b.Git }) && !p.confirmed[repository] {
		request := approval.Request{Caller: p.caller, Kind: protocol.AskGit, Subject: repository}
		if p.Gate.Judge(request).Verdict != protocol.VerdictAllow {
			// A public repository needs no secret, so try without it before prompting the user.
			resp, err := p.sendMasked(r, bound)
			if err != nil || resp.StatusCode != http.StatusUnauthorized || r.Method != http.MethodGet || r.ContentLength != 0 {
				return resp, err
			}
			_ = resp.Body.Close()
		}
		if _, refused := p.askGate(r.Context(), request); refused != nil {
			refused.reason = "git may not use the token for " + repository + ": " + refused.reason
			return nil, refused
		}
		p.confirmed[repository] = true
	}
	r = r.Clone(r.Context())
	if err := p.addSecrets(r, applicable, path); err != nil {
		return nil, err
	}
	return p.sendMasked(r, bound)
}

// placeholders returns the names of the secrets whose placeholders appear in the headers.
func placeholders(h http.Header) (names []string) {
	_, password, _ := (&http.Request{Header: h}).BasicAuth()
	texts := []string{password}
	for _, values := range h {
		texts = append(texts, values...)
	}
	for _, found := range placeholder.FindAllStringSubmatch(strings.Join(texts, " "), maxPlaceholders) {
		names = append(names, found[1])
	}
	return names
}

// onePerHeader picks one secret for each header. It prefers a secret that the request names, and then a secret
// that is bound to this project only.
func onePerHeader(applicable []secret.Bound, named []string) []secret.Bound {
	rank := func(b secret.Bound) int {
		switch {
		case slices.Contains(named, b.Name):
			return 0
		case b.Project != "":
			return 1
		}
		return 2
	}
	slices.SortStableFunc(applicable, func(a, b secret.Bound) int { return cmp.Or(cmp.Compare(a.Header, b.Header), rank(a)-rank(b)) })
	return slices.CompactFunc(applicable, func(a, b secret.Bound) bool { return a.Header == b.Header })
}

func (p *proxy) addSecrets(r *http.Request, applicable []secret.Bound, path string) error {
	if len(applicable) == 0 {
		return nil
	}
	// A part of a reply could hold a part of the secret, which masking would miss.
	r.Header.Del("Range")
	r.Header.Del("Request-Range")
	for name := range r.Header {
		// CGI reads an underscore as a hyphen.
		plain := http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		carriesSecret := slices.ContainsFunc(applicable, func(b secret.Bound) bool { return b.Header == plain })
		if carriesSecret || slices.Contains(credentialHeaders, plain) || slices.Contains(overrideHeaders, plain) {
			delete(r.Header, name)
		}
	}
	for _, b := range applicable {
		slow := time.AfterFunc(slowSecretDelay, func() {
			p.Log.Warn("a request is waiting for a secret's command, which may be asking to be unlocked", "secret", b.Name)
			p.setVerdict(protocol.VerdictAsk, "waiting for the command that gives the secret "+b.Name)
		})
		value, err := b.Value()
		if !slow.Stop() {
			p.setVerdict(protocol.VerdictAllow, p.grant.Reason)
		}
		if err != nil {
			p.Log.Error("a secret cannot be read", "secret", b.Name, "error", err)
			return failed("the secret " + b.Name + " cannot be read, and the server's log says why")
		}
		receipt := p.Gate.Receipt(p.request, audit.Allow, "the secret is bound to it")
		receipt.Action, receipt.Detail["secret"], receipt.Detail["method"] = "secret.use", b.Name, r.Method[:min(len(r.Method), 16)]
		if err := p.Receipts.CoalesceBy(p.request.Subject+" "+b.Name, receipt); err != nil {
			return failed("the server could not write the receipt")
		}
		r.Header.Set(b.Header, binding.Credential(b.Binding, value))
		if len(b.Paths) > 0 || b.Git {
			r.URL.Path, r.URL.RawPath = binding.URLPaths(path) // The host gets exactly the path that was checked.
		}
		p.traffic.update(func() { p.flow.Secret = b.Name })
	}
	return nil
}
