package preview

import (
	"net/http"
	"net/url"
	"strings"
)

// forbidden are the headers that an app may not send to the browser.
var forbidden = []string{
	"X-Frame-Options",        // It would blank the pane.
	"Service-Worker-Allowed", // It would widen a worker's scope to the tickets.
	"Nel",                    // Its reports hold the addresses of requests, and so tickets.
	"Alt-Svc",                // It would send later requests, with the cookie, elsewhere.
}

// rewrite makes an app's reply fit for the preview's origin.
func (p *Proxy) rewrite(resp *http.Response) error {
	v, h := visitOf(resp.Request), resp.Header
	if p.Instrument != nil && resp.StatusCode != http.StatusSwitchingProtocols {
		if err := p.Instrument.Rewrite(resp, v.Target); err != nil {
			return err
		}
	}
	for _, name := range forbidden {
		delete(h, name)
	}
	editHeader(h, "Set-Cookie", hostOnlyCookie)
	editHeader(h, "Clear-Site-Data", sparingCookies)
	editHeader(h, "Content-Security-Policy", withoutFrameAncestors)
	editHeader(h, "Location", func(address string) string { return p.publicURL(v, address) })
	if resp.StatusCode/100 == 3 && resp.StatusCode != http.StatusNotModified {
		// The Referer vouches for the next request, which this session
		// needs and no other may get.
		if delete(h, "Referrer-Policy"); len(h["Location"]) > 1 || !v.staysInSession(h.Get("Location")) {
			h.Set("Referrer-Policy", "no-referrer")
		}
	}
	v.shareWithSibling(resp)
	p.protect(h, v)
	return nil
}

// protect adds the proxy's own headers.
func (p *Proxy) protect(h http.Header, v *visit) {
	policy := "frame-ancestors 'self' " + v.IDE
	for _, port := range v.box.notePort(v.Port) {
		if port != v.Port {
			policy += " " + v.site.origin(v.Session, port)
		}
	}
	if p.Confine {
		// No source can match only this session. The others refuse the page.
		previews := v.site.anyOrigin()
		policy += "; default-src " + previews + " ws" + strings.TrimPrefix(previews, "http") +
			" data: blob: 'unsafe-inline' 'unsafe-eval'; form-action " + previews
		h.Set("X-Dns-Prefetch-Control", "off")
	}
	h.Add("Content-Security-Policy", policy)
	// Previews share the browser's cache, which must not answer a page that
	// the proxy would refuse.
	if v.sameOrigin {
		h.Add("Vary", "Sec-Fetch-Site")
	} else {
		h.Add("Vary", "Sec-Fetch-Site, Origin, Referer")
	}
}

// hostOnlyCookie drops a cookie that has a name of Carrel's, and any Domain.
func hostOnlyCookie(header string) string {
	pair, attributes, _ := strings.Cut(header, ";")
	if isOwnCookie(pair) {
		return ""
	}
	attributes = without(attributes, ";", func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "domain")
	})
	if attributes == "" {
		return pair
	}
	return pair + "; " + attributes
}

// sparingCookies keeps an app from clearing the whole site's, with the login.
func sparingCookies(header string) string {
	return without(header, ",", func(kind string) bool { return kind != `"cache"` && kind != `"storage"` })
}

func withoutFrameAncestors(header string) string {
	policies := strings.Split(header, ",")
	for i, policy := range policies {
		policies[i] = without(policy, ";", func(directive string) bool { return hasPrefixFold(directive, "frame-ancestors") })
	}
	return strings.Join(policies, ", ")
}

// publicURL turns an address on the sandbox's loopback into its preview's.
func (p *Proxy) publicURL(v *visit, address string) string {
	if port, rest, ok := parseLocal(address); ok && p.Rules.Check("localhost", port) == nil {
		return v.site.origin(v.Session, port) + rest
	}
	return address
}

func (v *visit) staysInSession(location string) bool {
	if _, ours := v.portOf(location); ours {
		return true
	}
	// Browsers find a host in more spellings than Go does.
	u, err := url.Parse(location)
	return err == nil && u.Scheme == "" && !strings.HasPrefix(location, "//") && !strings.Contains(location, `\`)
}

// shareWithSibling carries over the app's consent to be read from another port.
func (v *visit) shareWithSibling(resp *http.Response) {
	presented, allowed := resp.Request.Header.Get("Origin"), resp.Header.Get("Access-Control-Allow-Origin")
	if port, _, ok := parseLocal(presented); ok && port != v.Port {
		origin := v.site.origin(v.Session, port)
		if allowedPort, _, local := parseLocal(allowed); allowed == "*" || allowed == origin || local && allowedPort == port {
			allowOrigin(resp.Header, origin)
		}
	}
}
