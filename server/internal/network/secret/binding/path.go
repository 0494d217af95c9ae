package binding

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/internal/network/hostname"
	"github.com/carrel-dev/carrel/server/protocol"
)

// innerSlash stands, in a normal path, for a slash within a name, as in npm's @scope%2Fname.
const innerSlash = "%2F"

var escapedSlash = regexp.MustCompile(`%2[fF]`)

// Normalise decodes an escaped path, but for its inner slashes, and resolves its dots
// and repeated slashes. It returns "" for one that servers resolve in different ways.
func Normalise(escaped string) string {
	parts := escapedSlash.Split(escaped, -1)
	for i, part := range parts {
		plain, err := url.PathUnescape(part)
		if err != nil || strings.ContainsAny(plain, `\;%?#`) || !utf8.ValidString(plain) || !protocol.Printable(plain) {
			return ""
		}
		parts[i] = plain
	}
	decoded := strings.Join(parts, innerSlash)
	if !strings.HasPrefix(escaped, "/") {
		return ""
	}
	clean := path.Clean(decoded)
	if clean == "/" {
		return clean
	}
	for name := range strings.SplitSeq(opened(clean)[1:], "/") {
		// Some servers trim such a name, or fold it, to "..".
		if strings.Trim(name, ". \u2024\u2025\uff0e") == "" || strings.ContainsAny(name, "\uff0f\uff3c") {
			return ""
		}
	}
	if strings.HasSuffix(decoded, "/") {
		clean += "/"
	}
	return clean
}

// opened is a normal path as a server reads it that takes inner slashes for plain ones.
func opened(path string) string { return strings.ReplaceAll(path, innerSlash, "/") }

// Forms returns a normal path as the Path and RawPath of a url.URL.
func Forms(path string) (plain, escaped string) {
	return opened(path), strings.ReplaceAll((&url.URL{Path: path}).EscapedPath(), "%252F", innerSlash)
}

func canonicalPattern(text string) (string, error) {
	pattern := Normalise(strings.Replace(text, "/**", "/*", strings.Count(text[max(len(text)-3, 0):], "/**")))
	if pattern == "" || strings.Contains(strings.ReplaceAll(strings.ToLower(text), "%2e", ".")+"/", "/../") {
		return "", fmt.Errorf(`%.80q is not a plain path with no query: write one like /v1/messages or /v1/*`, text)
	}
	if inner := strings.TrimSuffix(pattern, "*"); strings.Contains(text[:max(len(text)-2, 0)], "**") || strayStar.MatchString(inner) {
		return "", fmt.Errorf(`in %.80q, a "*" must stand alone between slashes, or at the end`, text)
	}
	return pattern, nil
}

var strayStar = regexp.MustCompile(`[^/]\*|\*([^/]|$)`)

func matches(pattern, path string) bool {
	for {
		before, after, inner := strings.Cut(pattern, "/*/")
		if !inner {
			break
		}
		rest, ok := strings.CutPrefix(path, before+"/")
		_, rest, hasName := strings.Cut(rest, "/")
		if !ok || !hasName {
			return false
		}
		pattern, path = "/"+after, "/"+rest
	}
	start, open := strings.CutSuffix(pattern, "*")
	return path == pattern || (open || strings.HasSuffix(pattern, "/")) && strings.HasPrefix(path, start)
}

var (
	gitRequest = regexp.MustCompile(`^(/.+)/(info/refs|git-upload-pack|git-receive-pack)$`)
	gitName    = regexp.MustCompile(`^[A-Za-z0-9_.~+-]{1,128}$`)
	// gitHub's other pages lie below OWNER/NAME, and some can end as git's do.
	gitHub = regexp.MustCompile(`^github\.com/[^/]+/[^/]+$`)
)

// Repository returns the one that a request of git's own protocol fetches from or
// pushes to, and "" for any other request. The path is one that Normalise gave.
func Repository(method, host, path, query string) string {
	parts := gitRequest.FindStringSubmatch(path)
	if parts == nil {
		return ""
	}
	lists := method == http.MethodGet && (query == "service=git-upload-pack" || query == "service=git-receive-pack")
	moves := method == http.MethodPost && query == ""
	if parts[2] == "info/refs" && !lists || parts[2] != "info/refs" && !moves {
		return ""
	}
	repository, _ := ParseRepository(host + parts[1])
	return repository
}

// ParseRepository reads HOST/PATH or an https URL. The result has no ".git", and
// a port only if that is not 443.
func ParseRepository(text string) (string, error) {
	authority, names, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(text), "https://"), "/")
	host, err := hostname.Parse(authority)
	if err != nil {
		return "", err
	}
	if host.Port == 443 {
		host.Port = 0
	}
	names = strings.TrimSuffix(strings.TrimSuffix(names, "/"), ".git")
	ok := !host.Wildcard && len(names) <= 512
	for name := range strings.SplitSeq(names, "/") {
		ok = ok && gitName.MatchString(name) && strings.Trim(name, ".") != "" && name != "-"
	}
	repository := host.String() + "/" + names
	if host.Name == "github.com" {
		repository = strings.ToLower(repository)
		ok = ok && gitHub.MatchString(repository)
	}
	if !ok || strings.HasSuffix(repository, ".git") {
		return "", fmt.Errorf("%.80q is not a repository: write one like github.com/owner/name", text)
	}
	return repository, nil
}
