package preview

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// strippedHeaders are the headers that an app may not send to the browser.
var strippedHeaders = []string{
	"X-Frame-Options",        // It would blank the pane.
	"Service-Worker-Allowed", // It would widen a worker's scope to include the URLs of tickets.
	"Nel",                    // Its reports contain the URLs of requests, including tickets.
	"Alt-Svc",                // It would send later requests, with the cookie, elsewhere.
}

// rewriteResponse adapts an app's reply to the preview's origin.
func (p *Proxy) rewriteResponse(resp *http.Response) error {
	v, h := requestOf(resp.Request), resp.Header
	if p.Instrument != nil && resp.StatusCode != http.StatusSwitchingProtocols {
		if err := p.Instrument.Rewrite(resp, v.Target); err != nil {
			return err
		}
	}
	for _, name := range strippedHeaders {
		delete(h, name)
	}
	editHeader(h, "Set-Cookie", hostOnlyCookie)
	editHeader(h, "Clear-Site-Data", withoutCookieClearing)
	editHeader(h, "Content-Security-Policy", withoutDirectives("frame-ancestors"))
	editHeader(h, "Location", v.publicURL)
	editHeader(h, "Content-Location", v.publicURL)
	editHeader(h, "Refresh", v.publicRefresh)
	v.body.closeIfUnread(h)
	if resp.StatusCode/100 == 3 && resp.StatusCode != http.StatusNotModified {
		// The Referer authorizes the request that follows a redirect. This session's previews need it, and no
		// other host may get it.
		delete(h, "Referrer-Policy")
		if len(h["Location"]) > 1 || !v.isInSession(h.Get("Location")) {
			h.Set("Referrer-Policy", "no-referrer")
		}
	}
	v.translateCORS(resp)
	p.addSecurityHeaders(h, v)
	return nil
}

// addSecurityHeaders adds the proxy's framing, confinement and caching headers.
func (p *Proxy) addSecurityHeaders(h http.Header, v *previewRequest) {
	policy := "frame-ancestors 'self' " + v.IDE
	for _, port := range v.sandbox.recordPort(v.Port) {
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

// confine removes the app's reporting endpoints, and returns the directives that restrict a page to previews. No
// source expression can match only this session's previews, but those of other sessions refuse the page's
// requests.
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

// hostOnlyCookie removes the Domain from a Set-Cookie header. It returns "" for a cookie with one of Carrel's
// names.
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

// withoutCookieClearing filters Clear-Site-Data, so that an app cannot clear the whole site's cookies, which
// include the login.
func withoutCookieClearing(header string) string {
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

// publicURL turns a URL on the sandbox's loopback into the preview's URL. It also does so for a port outside the
// rules, so that the browser gets an error page and does not reach the user's own machine.
func (v *previewRequest) publicURL(address string) string {
	if port, rest, ok := parseLocal(address); ok {
		return v.site.origin(v.Session, port) + rest
	}
	return address
}

var refreshParts = regexp.MustCompile(`(?i)^([\d.\s]*[;,]\s*(?:url\s*=\s*)?['"]?)([^'"]*)(.*)$`)

func (v *previewRequest) publicRefresh(header string) string {
	if parts := refreshParts.FindStringSubmatch(header); parts != nil {
		return parts[1] + v.publicURL(parts[2]) + parts[3]
	}
	return header
}

func (v *previewRequest) isInSession(location string) bool {
	if _, ours := v.portOf(location); ours {
		return true
	}
	// Browsers accept more spellings of a host than Go does.
	u, err := url.Parse(location)
	return err == nil && u.Scheme == "" && !strings.HasPrefix(location, "//") && !strings.Contains(location, `\`)
}

// translateCORS rewrites the app's CORS headers, so that a port which the app allows can read the reply from its
// preview's origin.
func (v *previewRequest) translateCORS(resp *http.Response) {
	sentOrigin, allowed := resp.Request.Header.Get("Origin"), resp.Header.Get("Access-Control-Allow-Origin")
	if port, _, ok := parseLocal(sentOrigin); ok && port != v.Port {
		origin := v.site.origin(v.Session, port)
		if allowedPort, _, local := parseLocal(allowed); allowed == "*" || allowed == origin || local && allowedPort == port {
			allowOrigin(resp.Header, origin)
			// In a request with credentials, a browser reads "*" as a header's name and not as a wildcard.
			if resp.Header.Get("Access-Control-Expose-Headers") == "*" {
				resp.Header.Set("Access-Control-Expose-Headers", strings.Join(slices.Sorted(maps.Keys(resp.Header)), ", "))
			}
		}
	}
}
