package config

import (
	"math"
	"net/url"
	"regexp"
	"strings"
)

// maxDomain leaves room in a host name for a preview's own label.
const maxDomain = 230

// domainName matches two or more labels, the last of which starts with a letter.
var domainName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{0,62}$`)

func (l *loader) validatePreview(p *Preview) {
	if checkRange(l, "preview.min_port", p.MinPort, 1, math.MaxUint16) &&
		checkRange(l, "preview.max_port", p.MaxPort, 1, math.MaxUint16) && p.MaxPort < p.MinPort {
		l.reject("preview.max_port", "%d is less than preview.min_port, %d: raise the one or lower the other", p.MaxPort, p.MinPort)
	}
	if p.Domain == "" {
		return
	}
	domain := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(p.Domain), "*."), ".")
	public, err := url.Parse(l.PublicURL)
	switch {
	case len(domain) > maxDomain || !domainName.MatchString(domain):
		l.reject("preview.domain", "%s is not a domain: write one like preview.example.com, with no scheme or port", quote(p.Domain))
	case (err != nil || public.Scheme != "https") && !IsLoopback(domain):
		l.reject("preview.domain", "previews on %s would cross the network unencrypted: "+
			"set an https public_url, or use a name that ends in .localhost", quote(domain))
	}
	p.Domain = domain
}
