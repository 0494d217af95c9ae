package proxy

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func init() { seeded.Checks(500) }

// checkJSON checks that parseJSON agrees with encoding/json on whatever it accepts, and reports whether it
// accepted body.
func checkJSON(t rapid.TB, body []byte) bool {
	got, err := parseJSON(body)
	if err != nil {
		if statusOf(err) != http.StatusForbidden {
			t.Fatalf("%q: %v is not a refusal", body, err)
		}
		return false
	}
	var want any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if !json.Valid(body) || decoder.Decode(&want) != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%q was read as %#v, want %#v", body, got, want)
	}
	return true
}

func FuzzParseJSON(f *testing.F) {
	for _, seed := range []string{
		encode(spec.Relay()), `{"a":1,"a":2}`, `{"a":[1,{"b":null}]} x`, `[1,]`, `{"a"}`, `{1:2}`, `"\ud800"`, `]`, `[}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) { checkJSON(t, body) })
}

func jsonValue(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.IntRange(-2, 2).AsAny(), rapid.StringN(0, 2, -1).AsAny(),
	}
	if depth > 0 {
		inner := jsonValue(depth - 1)
		kinds = append(kinds, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(rapid.StringMatching(`[sSſ]`), inner, 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestStrictJSONProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := jsonValue(3).Draw(t, "a"), jsonValue(3).Draw(t, "b")
		if !checkJSON(t, []byte(encode(a))) {
			t.Fatal("plain JSON was refused")
		}
		tree := must(parseJSON([]byte(encode(a))))
		if mustEqual(tree, a) != nil || (mustEqual(tree, b) == nil) != (encode(a) == encode(b)) {
			t.Fatal("mustEqual disagrees with the encodings")
		}
		for _, bad := range []string{encode(a) + " " + encode(b), `[{"k":` + encode(a) + `,"\u006b":` + encode(b) + `}]`} {
			if checkJSON(t, []byte(bad)) {
				t.Fatalf("%s was accepted", bad)
			}
		}
	})
}

// checkCall reports whether a request line is accepted. If it is, the engine must get the same path, no parser may
// read that path differently, and the forwarded line must be accepted too.
func checkCall(t rapid.TB, method, target string) bool {
	c, err := parseCall(method, target)
	if err != nil {
		return false
	}
	sent := c.request()
	given, _, _ := strings.Cut(target, "?")
	if sent.method != method || sent.path != given || path.Clean(given) != given ||
		must(url.ParseRequestURI(sent.target())).EscapedPath() != given {
		t.Fatalf("%s %s became %s %s", method, target, sent.method, sent.target())
	}
	if strings.Contains(c.route.path, "{") != fullID.MatchString(c.containerID+c.execID) {
		t.Fatalf("%s would skip the owner's check", target)
	}
	if again, err := parseCall(method, sent.target()); err != nil || !reflect.DeepEqual(again.request(), sent) {
		t.Fatalf("%s is read differently the second time: %v", sent.target(), err)
	}
	return true
}

var withIDs = strings.NewReplacer("{container}", execID, "{exec}", execID)

func FuzzParseCall(f *testing.F) {
	for _, route := range routes {
		f.Add(route.method, route.path)
		f.Add(route.method, "/v1.41"+withIDs.Replace(route.path))
	}
	f.Add("GET", "/containers/json?all=%31")
	f.Fuzz(func(t *testing.T, method, target string) { checkCall(t, method, target) })
}

func TestRouteProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		route := routes[rapid.IntRange(0, len(routes)-1).Draw(t, "route")]
		target := rapid.StringMatching(`(/v1\.(4[1-9]|5[01]))?`).Draw(t, "version") + withIDs.Replace(route.path)
		if !checkCall(t, route.method, target) {
			t.Fatalf("%s was refused", target)
		}
		at := rapid.IntRange(0, len(target)).Draw(t, "at")
		noises := []string{"/", "/..", "/.", "%2f", "%00", "\n", " ", "#", ";", "\\", "0", "{container}", "?x=1&"}
		noise := rapid.SampledFrom(noises).Draw(t, "noise")
		if bad := target[:at] + noise + target[at:]; checkCall(t, route.method, bad) {
			t.Fatalf("%q was accepted", bad)
		}
	})
}
