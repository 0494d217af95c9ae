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

// innerSlash represents, in a normalised path, a slash inside a segment, as in npm's @scope%2Fname.
const innerSlash = "%2F"

var escapedSlash = regexp.MustCompile(`%2[fF]`)

// Normalise decodes an escaped path, except for its inner slashes, and resolves its dots and repeated slashes. It
// returns "" for a path that different servers would resolve differently.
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
	for name := range strings.SplitSeq(decodeInnerSlashes(clean)[1:], "/") {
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

// decodeInnerSlashes returns a normalised path as it is read by a server that treats escaped slashes as
// separators.
func decodeInnerSlashes(path string) string { return strings.ReplaceAll(path, innerSlash, "/") }

// URLPaths returns a normalised path as the Path and RawPath of a url.URL.
func URLPaths(path string) (plain, escaped string) {
	return decodeInnerSlashes(path), strings.ReplaceAll((&url.URL{Path: path}).EscapedPath(), "%252F", innerSlash)
}

func canonicalPattern(text string) (string, error) {
	pattern := text
	if strings.HasSuffix(text, "/**") {
		pattern = strings.Replace(text, "/**", "/*", 1)
	}
	pattern = Normalise(pattern)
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
	// gitHubRepository matches exactly OWNER/NAME. GitHub's other pages lie below that, and the paths of some can
	// end like git's.
	gitHubRepository = regexp.MustCompile(`^github\.com/[^/]+/[^/]+$`)
)

// Repository returns the repository that a request of git's HTTP protocol fetches from or pushes to, and "" for
// any other request. The path must come from Normalise.
func Repository(method, host, path, query string) string {
	parts := gitRequest.FindStringSubmatch(path)
	if parts == nil {
		return ""
	}
	listsRefs := method == http.MethodGet && (query == "service=git-upload-pack" || query == "service=git-receive-pack")
	transfersPack := method == http.MethodPost && query == ""
	if parts[2] == "info/refs" && !listsRefs || parts[2] != "info/refs" && !transfersPack {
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
		ok = ok && gitHubRepository.MatchString(repository)
	}
	if !ok || strings.HasSuffix(repository, ".git") {
		return "", fmt.Errorf("%.80q is not a repository: write one like github.com/owner/name", text)
	}
	return repository, nil
}
