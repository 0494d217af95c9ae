package console

import (
	"net/http"
	"slices"
	"strings"
)

const policyHeader = "Content-Security-Policy"

// cspAllowance is what an app's Content-Security-Policy must allow: Carrel's script, by its URL or its hash, and
// the URL that the script posts to.
type cspAllowance struct{ script, hash, reports string }

// amendHeaders makes every policy allow the script and its reports. It reports whether any policy allows the
// script by its hash.
func (n cspAllowance) amendHeaders(h http.Header) (byHash bool) {
	for _, name := range []string{policyHeader, policyHeader + "-Report-Only"} {
		values := h.Values(name)
		for i, value := range values {
			values[i] = amend(value, func(p *policy) {
				// 'strict-dynamic' ignores URLs. Anywhere else a hash or a nonce
				// would switch off the app's 'unsafe-inline'.
				scripts := []string{"script-src-elem", "script-src", "default-src"}
				if _, sources := p.effective(scripts...); has(sources, "'strict-dynamic'") {
					p.add("'"+n.hash+"'", scripts...)
					byHash = true
				} else {
					p.allowOwn(n.script, scripts...)
				}
				n.allowReports(p)
			})
		}
	}
	return byHash
}

// amendMeta amends the policy in a <meta>. That policy takes effect after the script has loaded, so it need only
// allow the reports.
func (n cspAllowance) amendMeta(content string) string { return amend(content, n.allowReports) }

func (n cspAllowance) allowReports(p *policy) { p.allowOwn(n.reports, "connect-src", "default-src") }

// sandboxed reports whether a policy's sandbox directive denies the page scripts or its own origin. Carrel's
// script could not work on such a page, and Carrel must not loosen the directive.
func sandboxed(values []string) bool {
	for text := range strings.SplitSeq(strings.Join(values, ","), ",") {
		at, flags := parsePolicy(text).effective("sandbox")
		if at >= 0 && (!has(flags, "allow-scripts") || !has(flags, "allow-same-origin")) {
			return true
		}
	}
	return false
}

// policy is the directives of one policy, each as it was written.
type policy []string

func parsePolicy(text string) policy { return strings.Split(text, ";") }

// amend changes each of the policies in a list.
func amend(list string, change func(*policy)) string {
	texts := strings.Split(list, ",")
	for i, text := range texts {
		p := parsePolicy(text)
		change(&p)
		texts[i] = strings.Join(p, ";")
	}
	return strings.Join(texts, ",")
}

func words(directive string) []string {
	return strings.FieldsFunc(directive, func(r rune) bool { return strings.ContainsRune(spaces, r) })
}

func has(sources []string, keyword string) bool {
	return slices.ContainsFunc(sources, func(source string) bool { return strings.EqualFold(source, keyword) })
}

// effective returns the index and sources of the first of names that the policy contains, or -1. If a directive is
// repeated, its first occurrence counts.
func (p policy) effective(names ...string) (at int, sources []string) {
	for _, name := range names {
		for i, directive := range p {
			if w := words(directive); len(w) > 0 && strings.EqualFold(w[0], name) {
				return i, w[1:]
			}
		}
	}
	return -1, nil
}

// allowOwn adds a URL of the page's own origin, unless that is allowed already.
func (p *policy) allowOwn(url string, names ...string) {
	if at, sources := p.effective(names...); at >= 0 && !has(sources, "'self'") && !has(sources, "*") {
		p.add(url, names...)
	}
}

// add allows source in the directive names[0]. The other names are that directive's fallbacks. They also cover
// other kinds of load, so their sources are copied and they are never widened.
func (p *policy) add(source string, names ...string) {
	_, sources := p.effective(names...)
	sources = slices.DeleteFunc(sources, func(s string) bool { return strings.EqualFold(s, "'none'") })
	directive := " " + strings.Join(slices.Concat(names[:1], sources, []string{source}), " ")
	if at, _ := p.effective(names[0]); at >= 0 {
		(*p)[at] = directive
	} else {
		*p = append(*p, directive)
	}
}
