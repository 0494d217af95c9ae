package console

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var testAllowance = cspAllowance{script: "SCRIPT", hash: "HASH", reports: "REPORTS"}

func amended(list string) (string, bool) {
	h := http.Header{policyHeader: {list}}
	byHash := testAllowance.amendHeaders(h)
	return h.Get(policyHeader), byHash
}

func TestAPolicyGainsOnlyTheScriptAndItsReports(t *testing.T) {
	for given, want := range map[string]string{
		"":                                   "",
		"img-src 'none'":                     "img-src 'none'",
		"default-src 'SELF'":                 "default-src 'SELF'",
		"default-src *":                      "default-src *",
		"default-src 'none'":                 "default-src 'none'; script-src-elem SCRIPT; connect-src REPORTS",
		"script-src":                         "script-src; script-src-elem SCRIPT",
		"script-src 'unsafe-inline'":         "script-src 'unsafe-inline'; script-src-elem 'unsafe-inline' SCRIPT",
		"script-src 'nonce-a' 'sha256-b'":    "script-src 'nonce-a' 'sha256-b'; script-src-elem 'nonce-a' 'sha256-b' SCRIPT",
		"script-src 'self' 'strict-dynamic'": "script-src 'self' 'strict-dynamic'; script-src-elem 'self' 'strict-dynamic' 'HASH'",
		"script-src *;SCRIPT-SRC-ELEM\ta":    "script-src *; script-src-elem a SCRIPT",
		"connect-src a; connect-src *":       " connect-src a REPORTS; connect-src *",
		"img-src a, connect-src 'none'":      "img-src a, connect-src REPORTS",
	} {
		if got, byHash := amended(given); got != want || byHash != strings.Contains(want, "HASH") {
			t.Errorf("%q became %q (by hash: %v), want %q", given, got, byHash, want)
		}
	}
}

// checkPolicy checks that amending a policy changes the allowed sources only by the script and its reports.
func checkPolicy(t interface{ Fatalf(string, ...any) }, list string) {
	got, _ := amended(list)
	before, after := strings.Split(list, ","), strings.Split(got, ",")
	for i := range before {
		for _, chain := range [][]string{
			{"script-src-elem", "script-src", "default-src"}, {"script-src-attr", "script-src", "default-src"},
			{"worker-src", "child-src", "script-src", "default-src"}, {"connect-src", "default-src"},
			{"img-src", "default-src"}, {"sandbox"},
		} {
			ours := map[string][]string{"script-src-elem": {"SCRIPT", "'HASH'"}, "connect-src": {"REPORTS"}}[chain[0]]
			allowed := func(text string) (bool, []string) {
				at, sources := parsePolicy(text).effective(chain...)
				ignored := func(s string) bool { return strings.EqualFold(s, "'none'") || slices.Contains(ours, s) }
				return at < 0, slices.DeleteFunc(sources, ignored)
			}
			wasOpen, was := allowed(before[i])
			if isOpen, is := allowed(after[i]); isOpen != wasOpen || !slices.Equal(is, was) {
				t.Fatalf("%s differs between %q and %q", chain[0], list, got)
			}
		}
	}
}

func TestNoOtherLoadGainsOrLoses(t *testing.T) {
	pieces := []string{
		"; default-src", ";script-src", "; Script-Src-Elem", "; connect-src", "; worker-src", "; sandbox", ",", ";",
		" 'none'", " 'self'", " 'strict-dynamic'", " 'unsafe-inline'", " 'nonce-a'", "\thttps:", " *",
	}
	rapid.Check(t, func(t *rapid.T) {
		checkPolicy(t, strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces"), ""))
	})
}

func FuzzPolicy(f *testing.F) {
	f.Add("default-src 'none'; script-src 'nonce-a' 'strict-dynamic', connect-src a")
	f.Fuzz(func(t *testing.T, list string) { checkPolicy(t, list) })
}

func TestAPolicyInAMetaGainsOnlyTheReports(t *testing.T) {
	const (
		strict = `<META content="default-src &#39;none&#39;" HTTP-EQUIV=content-security-policy>`
		want   = `<meta content="default-src &#39;none&#39;; connect-src REPORTS" http-equiv="content-security-policy">`
		others = `<meta http-equiv=Content-Security-Policy content="default-src 'self'"><meta http-equiv=Content-Security-Policy>` +
			`<script>'` + strict + `'</script><!--` + strict + `-->`
	)
	got, err := io.ReadAll(inject(strings.NewReader("<head>"+others+strict+"<body>"+strict), "", testTag, testAllowance.amendMeta))
	if string(got) != "<head>"+testTag+others+want+"<body>"+strict || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}
