package console

import (
	"net/http"
	"slices"
	"strings"
)

const policyHeader = "Content-Security-Policy"

// needs is what an app's Content-Security-Policy must allow: one script, by its
// URL or its hash, and one URL to post to.
type needs struct{ script, hash, reports string }

// amendHeaders makes every policy allow the script and its reports. It says
// whether one of them now knows the script by its hash.
func (n needs) amendHeaders(h http.Header) (byHash bool) {
	for _, name := range []string{policyHeader, policyHeader + "-Report-Only"} {
		values := h.Values(name)
		for i, value := range values {
			values[i] = amend(value, func(p *policy) {
				// 'strict-dynamic' ignores URLs. Anywhere else a hash or a nonce
				// would switch off the app's 'unsafe-inline'.
				scripts := []string{"script-src-elem", "script-src", "default-src"}
				if _, sources := p.governing(scripts...); has(sources, "'strict-dynamic'") {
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

// amendMeta is for the policy of a <meta>, which starts after the script has run.
func (n needs) amendMeta(content string) string { return amend(content, n.allowReports) }

func (n needs) allowReports(p *policy) { p.allowOwn(n.reports, "connect-src", "default-src") }

// sandboxed reports whether a policy denies the page scripts or its own origin.
// The script could do nothing there, and that is not Carrel's to loosen.
func sandboxed(values []string) bool {
	for text := range strings.SplitSeq(strings.Join(values, ","), ",") {
		at, flags := parsePolicy(text).governing("sandbox")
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

// governing finds the first of names that the policy has, or returns -1. Of
// two directives with one name, the first counts.
func (p policy) governing(names ...string) (at int, sources []string) {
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
	if at, sources := p.governing(names...); at >= 0 && !has(sources, "'self'") && !has(sources, "*") {
		p.add(url, names...)
	}
}

// add allows source under names[0]. The others are its fallbacks, which govern
// more than it does: they are copied, and never widened.
func (p *policy) add(source string, names ...string) {
	_, sources := p.governing(names...)
	sources = slices.DeleteFunc(sources, func(s string) bool { return strings.EqualFold(s, "'none'") })
	directive := " " + strings.Join(slices.Concat(names[:1], sources, []string{source}), " ")
	if at, _ := p.governing(names[0]); at >= 0 {
		(*p)[at] = directive
	} else {
		*p = append(*p, directive)
	}
}
