package preview

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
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
	editHeader(h, "Content-Security-Policy", withoutDirectives("frame-ancestors"))
	editHeader(h, "Location", v.publicURL)
	editHeader(h, "Content-Location", v.publicURL)
	editHeader(h, "Refresh", v.publicRefresh)
	v.body.closeIfUnread(h)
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
		policy += confine(h, v.site.anyOrigin())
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

// confine removes the app's addresses for reports, and returns the directives
// that keep a page to previews. No source can match only this session's; the
// others refuse the page.
func confine(h http.Header, previews string) string {
	for _, name := range []string{"Content-Security-Policy", "Content-Security-Policy-Report-Only"} {
		editHeader(h, name, withoutDirectives("report-"))
	}
	delete(h, "Report-To")
	delete(h, "Reporting-Endpoints")
	h.Set("X-Dns-Prefetch-Control", "off")
	return "; default-src " + previews + " ws" + strings.TrimPrefix(previews, "http") + " data: blob: 'unsafe-inline' 'unsafe-eval'" +
		"; form-action " + previews +
		// A frame or a popup could hold an error page of this origin that has no policy.
		"; frame-src 'none'; object-src 'none'" +
		"; sandbox allow-scripts allow-same-origin allow-forms allow-modals allow-downloads allow-pointer-lock"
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

func withoutDirectives(prefix string) func(header string) string {
	return func(header string) string {
		policies := strings.Split(header, ",")
		for i, policy := range policies {
			policies[i] = without(policy, ";", func(directive string) bool { return hasPrefixFold(directive, prefix) })
		}
		return strings.Join(policies, ", ")
	}
}

// publicURL turns an address on the sandbox's loopback into its preview's. For a
// port outside the rules that is a page which says why, and not the user's own machine.
func (v *visit) publicURL(address string) string {
	if port, rest, ok := parseLocal(address); ok {
		return v.site.origin(v.Session, port) + rest
	}
	return address
}

var refreshParts = regexp.MustCompile(`(?i)^([\d.\s]*[;,]\s*(?:url\s*=\s*)?['"]?)([^'"]*)(.*)$`)

func (v *visit) publicRefresh(header string) string {
	if parts := refreshParts.FindStringSubmatch(header); parts != nil {
		return parts[1] + v.publicURL(parts[2]) + parts[3]
	}
	return header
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
			// With credentials, a browser takes the star for a name.
			if resp.Header.Get("Access-Control-Expose-Headers") == "*" {
				resp.Header.Set("Access-Control-Expose-Headers", strings.Join(slices.Sorted(maps.Keys(resp.Header)), ", "))
			}
		}
	}
}
