package preview

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

const (
	ours   = "abcdefgh01234567"
	theirs = "zzzzzzzz01234567"
)

var public = newSite(&url.URL{Scheme: "https", Host: "ide.example.com"}, "")

func TestAHostNamesOnePortOfOneSession(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id, port := rapid.StringMatching(`[a-z0-9]{16}`).Draw(t, "id"), rapid.IntRange(1, 65535).Draw(t, "port")
		rest := rapid.SampledFrom([]string{"", "/", ":443/a", "?x", `\@evil.example`}).Draw(t, "rest")
		if gotID, gotPort, ok := public.parseURL(public.origin(id, port) + rest); !ok || gotID != id || gotPort != port {
			t.Fatalf("got %q, %d, %v", gotID, gotPort, ok)
		}
	})
	for _, host := range []string{
		"03000-ID.ide.example.com", "+3000-ID.ide.example.com", "3000-ID.ide.example.com.evil.example", "3000-ID.ide.example.com:8443",
		"3000-ID.x.ide.example.com", "x.3000-ID.ide.example.com", "3000-IDx.ide.example.com",
		"3000-ID.ide.example.com@evil.example", "ide.example.com",
	} {
		if _, _, ok := public.parseHost(strings.ReplaceAll(host, "ID", ours)); ok {
			t.Errorf("%s was taken for a preview", host)
		}
	}
}

func TestAnAddressGivesPreviewsNoDomain(t *testing.T) {
	for _, host := range []string{"localhost:7680", "127.0.0.1:7680", "[::1]:7680"} {
		if s := newSite(&url.URL{Scheme: "http", Host: host}, ""); s.domain != "" {
			t.Errorf("%s gave %q", host, s.domain)
		}
	}
}

func TestOnlyLoopbackRedirectsAreRewritten(t *testing.T) {
	v := &previewRequest{Target: Target{Session: ours}, site: public}
	for location, want := range map[string]string{
		"http://localhost:3000/a?b#c": public.origin(ours, 3000) + "/a?b#c",
		"HTTPS://127.0.0.1:4000":      public.origin(ours, 4000),
		"//[::1]:3000/":               public.origin(ours, 3000) + "/",
		"http://localhost:5432/":      public.origin(ours, 5432) + "/",
		"http://localhost/":           "", "/go?to=//localhost:3000": "",
		"http://localhost:3000@evil.example/": "", "http://localhost.evil.example:3000/": "",
	} {
		if got := v.publicURL(location); got != want && (want != "" || got != location) {
			t.Errorf("%s became %s", location, got)
		} else if refresh := v.publicRefresh("0; URL='" + location + "'"); refresh != "0; URL='"+got+"'" {
			t.Errorf("a refresh to %s became %s", location, refresh)
		}
	}
}

func TestWhichPagesMaySendRequests(t *testing.T) {
	v := &previewRequest{Target: Target{Session: ours, Port: 3000, IDE: public.ide()}, site: public}
	names := strings.NewReplacer("SIBLING", public.origin(ours, 4000), "OTHER", public.origin(theirs, 3000), "IDE", public.ide(),
		"Site", "Sec-Fetch-Site", "Dest", "Sec-Fetch-Dest")
	for headers, want := range map[string]bool{
		"": true, "Site=none": true, "Site=same-origin Origin=null": true, "Site=same-site Origin=SIBLING": true,
		"Site=same-site Referer=SIBLING/": true, "Site=same-site Referer=IDE/ Dest=iframe": true,
		"Site=cross-site Dest=document Referer=https://login.example/": true,

		"Origin=OTHER": false, "Origin=IDE": false, "Origin=null": false, "Origin=SIBLING Origin=OTHER": false,
		"Origin=OTHER Referer=SIBLING/":               false,
		"Site=same-site Referer=OTHER/ Dest=document": false, "Site=same-site Dest=document": false, "Site=same-site Dest=script": false,
		"Site=cross-site Dest=iframe": false, "Site=cross-site Dest=document": false, "Site=cross-site Referer=IDE.evil.example/": false,
	} {
		r := &http.Request{Method: http.MethodGet, Header: http.Header{}}
		for pair := range strings.FieldsSeq(names.Replace(headers)) {
			name, value, _ := strings.Cut(pair, "=")
			r.Header.Add(name, value)
		}
		if got := v.allowsInitiator(r); got != want {
			t.Errorf("%q: got %v", headers, got)
		}
	}
}

func FuzzAddresses(f *testing.F) {
	f.Add(public.origin(ours, 3000) + ":443/a")
	f.Add("http://localhost:3000\\@a")
	f.Fuzz(func(t *testing.T, address string) {
		if id, port, ok := public.parseURL(address); ok && !strings.HasPrefix(strings.ToLower(address), public.origin(id, port)) {
			t.Errorf("got %q and %d", id, port)
		}
		if _, rest, ok := parseLocal(address); ok && rest != "" && !strings.ContainsAny(rest[:1], `/\?#`) {
			t.Errorf("%q would become part of the host", rest)
		}
	})
}

func FuzzCookies(f *testing.F) {
	f.Add("a=b; dOmAiN = ide.example.com; Path=/")
	f.Add("x=1;= __host-carrel=2")
	f.Fuzz(func(t *testing.T, header string) {
		if cookie, err := http.ParseSetCookie(hostOnlyCookie(header)); err == nil && (cookie.Domain != "" || isOwnCookie(cookie.Name)) {
			t.Errorf("the app set %+v", cookie)
		}
		for _, cookie := range (&http.Request{Header: http.Header{"Cookie": {withoutOwnCookies(header)}}}).Cookies() {
			if strings.HasPrefix(cookie.Name, ownCookiePrefix) {
				t.Errorf("the app got %s", cookie)
			}
		}
	})
}
