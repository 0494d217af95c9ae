package proxy

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// refuses checks that a request gets a logged 403 and the engine hears nothing.
func (r *fixture) refuses(line, body, reason string) {
	r.Helper()
	r.engine.drain()
	logged := len(r.log.String())
	got := r.do(line, body)
	if got.status != http.StatusForbidden {
		r.Errorf("%s %.2000s: status %d", line, body, got.status)
	} else if !strings.HasPrefix(line, "HEAD") {
		r.want(got, http.StatusForbidden, reason)
	}
	if heard := r.engine.drain(); len(heard) > 0 {
		r.Errorf("%s: the engine heard %s", line, heard[0].line)
	}
	if entry := r.log.String()[logged:]; !strings.Contains(entry, "verdict=refused") || !strings.Contains(entry, "reason=") {
		r.Errorf("%s: logged %q", line, entry)
	}
}

func TestForbiddenCallsNeverReachTheEngine(t *testing.T) {
	r := newFixture(t)
	id := r.mustCreate(r.params(0xabc))
	for reason, lines := range map[string][]string{
		"not on the list": {
			"POST /images/create?fromImage=x", "GET /images/json", "GET /images/allowed:latest/json", "POST /images/load",
			"DELETE /images/x", "POST /images/x/push", "POST /build", "POST /commit?container=ID", "POST /session", "POST /grpc",
			"POST /auth", "GET /system/df", "GET /distribution/x/json", "GET /debug/pprof/", "POST /volumes/create", "GET /volumes",
			"POST /networks/create", "POST /networks/ID/connect", "GET /networks", "POST /plugins/pull", "GET /plugins",
			"POST /swarm/init", "GET /swarm", "POST /services/create", "GET /nodes", "GET /tasks", "GET /secrets", "GET /configs",
			"GET /containers/ID/archive?path=/", "PUT /containers/ID/archive?path=/", "HEAD /containers/ID/archive?path=/",
			"POST /containers/ID/update", "POST /containers/ID/rename?name=x", "POST /containers/ID/restart",
			"POST /containers/ID/kill", "POST /containers/ID/attach", "GET /containers/ID/attach/ws", "GET /containers/ID/logs",
			"GET /containers/ID/export", "GET /containers/ID/top", "GET /containers/ID/changes", "POST /containers/ID/resize",
			"POST /containers/ID/checkpoints", "POST /containers/prune", "POST /exec/ID/resize", "DELETE /volumes/ID",
			// Calls that would be harmless, but that the server has no use for.
			"GET /version", "GET /events", "GET /v1.51/events?since=1.5", "POST /containers/ID/stop", "GET /exec/ID/json",
			// The wrong method.
			"POST /info", "PUT /containers/create", "GET /containers/create", "GET /containers/ID/start", "get /info",
			"PATCH /containers/ID", "HEAD /info", "OPTIONS *", "CONNECT docker:80", "TRACE /_ping",
			// Anything but a full id.
			"GET /containers/" + id[:12] + "/json", "GET /containers/ID0/json", "GET /containers/name/json",
			"GET /containers/" + strings.Repeat("A", 64) + "/json", "GET /containers/{container}/json", "POST /exec/{exec}/start",
			"DELETE /containers/", "DELETE /containers/ID/", "DELETE /containers/ID/ID", "POST /exec/abc/start",
			// Paths that another parser would rewrite.
			"GET //info", "GET /info/", "GET /./info", "GET /INFO", "GET /%69nfo", "GET /info%00", "GET /info#x", "GET /info;x",
			"GET /containers/ID/../../images/json", "GET /containers/ID%2Fjson", "GET /containers/ID/%2e%2e/json",
			"GET http://docker/info", "GET /v1.41/v1.41/info", "GET /v1.41/../info", "GET /v1.41//info", "GET /v1.041/info",
			"GET /v1.41.0/info", "GET /v2.0/info", "GET /v1/info", "GET /v1.41", "GET /", "POST /v1.41/build",
		},
		"API version": {"POST /v1.23/containers/ID/start", "GET /v1.40/info", "GET /v1.52/info", "GET /v1.5/info", "GET /v1.410/info"},
		"is not allowed": {
			"GET /info?x=1", "GET /containers/json?filters={}", "GET /containers/json?ALL=1", "GET /containers/json?size=1",
			"GET /containers/json?since=ID", "GET /containers/json?%66ilters={}", "POST /containers/create?name=x",
			"POST /containers/create?platform=x", "POST /containers/ID/start?checkpoint-dir=/", "POST /containers/ID/wait?signal=HUP",
			"DELETE /containers/ID?link=1", "DELETE /containers/ID?v=1", "GET /containers/ID/json?size=1", "GET /info?=",
		},
		"repeated": {"GET /containers/json?all=1&all=1", "GET /containers/json?all=1&%61ll=0"},
		"cannot be": {
			"GET /containers/json?all=yes", "GET /containers/json?all=1%0A", "DELETE /containers/ID?force=-1",
			"POST /containers/ID/wait?condition=x", "GET /containers/json?all=1%26filters",
		},
		"malformed": {"GET /containers/json?all=1;size=1", "GET /containers/json?all=%zz"},
	} {
		for _, line := range lines {
			r.refuses(strings.ReplaceAll(line, "ID", id), "", reason)
		}
	}
	r.refuses("POST /containers/"+id+"/start", `{"Privileged":true}`, "takes no body")
	r.refuses("GET /containers/json", `filters={}`, "takes no body")
}

func TestForbiddenBodiesNeverReachTheEngine(t *testing.T) {
	r := newFixture(t)
	params := r.params(1)
	good := encode(r.spec(params))
	user := fmt.Sprintf(`"User":"%d:%d"`, r.options.Policy.UID, r.options.Policy.GID)
	const unprivileged = `"Privileged":false`
	for _, c := range []struct{ old, new, reason string }{
		{unprivileged, `"Privileged":true`, "HostConfig.Privileged must be false"},
		{unprivileged, `"Privileged":0`, "Privileged must be false"},
		{unprivileged, unprivileged + `,"Privileged":true`, "duplicate key"},
		{unprivileged, `"Privileged":true,` + unprivileged, "duplicate key"},
		{unprivileged, unprivileged + `,"\u0050rivileged":true`, "duplicate key"},
		{unprivileged, unprivileged + `,"privileged":true`, `the key "privileged"`},
		{unprivileged, `"PRIVILEGED":false`, `the key "PRIVILEGED"`},
		{unprivileged, unprivileged + `,"Bindſ":["/:/host"]`, "may not have the key"},
		{unprivileged, unprivileged + `,"Networ\u212aMode":"host"`, "may not have the key"},
		{unprivileged, unprivileged + `,"Capabilities":["CAP_SYS_ADMIN"]`, "may not have the key"},
		{unprivileged + ",", ``, "Privileged is missing"},
		{user, user + `,"Privileged":true`, "may not have the key"},
		{user, user + `,"NetworkingConfig":{}`, "may not have the key"},
		{user, `"User":"0:0"`, "User must be"},
		{user, `"User":"4242:4242"`, "User must be"},
		{`"GroupAdd":null`, `"GroupAdd":["0"]`, "GroupAdd"},
		{`"Binds":null`, `"Binds":["/:/host"]`, "Binds"},
		{`"CAP_CHOWN"`, `"CAP_CHOWN","CAP_DAC_OVERRIDE"`, "CapAdd"},
		{`"no-new-privileges"`, `"no-new-privileges","seccomp=unconfined"`, "SecurityOpt"},
		{`"MaskedPaths":null`, `"MaskedPaths":[]`, "MaskedPaths"},
		{`"NetworkMode":"none"`, `"NetworkMode":"host"`, "NetworkMode"},
		{`"PidMode":""`, `"PidMode":"host"`, "PidMode"},
		{`"UsernsMode":""`, `"UsernsMode":"host"`, "UsernsMode"},
		{`"allowed:latest"`, `"other:latest"`, "Image"},
		{`"Memory":1073741824`, `"Memory":0`, "memory must be from"},
		{`"Memory":1073741824`, `"Memory":4294967296`, "sandbox.max_memory"},
		{`"Memory":1073741824`, `"Memory":1.073741824e9`, "whole number"},
		{`"MemorySwap":1073741824`, `"MemorySwap":-1`, "MemorySwap"},
		{`"Labels":{`, `"Labels":{"carrel.installation":"other",`, "may not have the key"},
		{`"carrel.role":"sandbox"`, `"carrel.role":"unheard-of"`, "no known role"},
		{`"carrel.role":"sandbox"`, `"carrel.role":"helper"`, "Entrypoint"},
		{`"carrel.id":"` + params.ID, `"carrel.id":"../../../../../x`, "ids are"},
		{`"carrel.project":"` + params.ProjectID, `"carrel.project":"../state`, "ids are"},
		{`"carrel.guest":"` + params.Guest, `"carrel.guest":"../state/key`, "SHA-256"},
		{`"carrel.guest":"` + params.Guest, `"carrel.guest":"` + spec.GuestHash(nil), "same version"},
		{`"carrel.workspace":"`, `"carrel.workspace":"/x/..`, "clean, absolute"},
		{`"Source":"` + params.Workspace, `"Source":"/`, "Source must be"},
		{`"Hostname":"`, "\"Hostname\":\"\xff", "UTF-8"},
		{good, good + good, "trailing data"},
		{good, good + "]", "trailing data"},
		{good, good[:len(good)-1], "not strict JSON"},
		{good, "\ufeff" + good, "not strict JSON"},
		{good, good + strings.Repeat(" ", maxBody), "64 KiB"},
		{good, strings.Repeat("[", 10_000), "nests deeper"},
		{good, "", "not strict JSON"},
		{good, "null", "no known role"},
		{good, "[" + good + "]", "must be an object"},
	} {
		if !strings.Contains(good, c.old) {
			t.Fatalf("the spec has no %s", c.old)
		}
		r.refuses("POST /containers/create", strings.Replace(good, c.old, c.new, 1), c.reason)
	}
	r.mustCreate(params)
}

// TestEveryFieldIsPinned walks the client library's own types, so a field that
// a later version adds is covered too.
func TestEveryFieldIsPinned(t *testing.T) {
	r := unstarted(t)
	r.options.Policy.DiskIO = spec.DiskIO{Device: "/dev/vda", Read: 1 << 20, Write: 1 << 20}
	r.start()
	id := r.mustCreate(r.params(1))
	for _, c := range []struct {
		line  string
		body  any
		least int
	}{
		{"POST /containers/create", new(r.spec(r.params(2))), 200},
		{"POST /containers/" + id + "/exec", new(spec.Relay()), 12},
		{"POST /exec/" + id + "/start", &container.ExecStartOptions{}, 3},
	} {
		good, count := encode(c.body), 0
		mutate(reflect.ValueOf(c.body).Elem(), func() {
			if body := encode(c.body); body != good {
				count++
				r.refuses(c.line, body, "")
			}
		})
		if count < c.least || encode(c.body) != good {
			t.Errorf("%s: tried %d changes, want at least %d, each undone", c.line, count, c.least)
		}
	}
	r.mustCreate(r.params(2))
}

// mutate calls try once for each change of one value, at any depth, in v.
func mutate(v reflect.Value, try func()) {
	saved := reflect.New(v.Type()).Elem()
	saved.Set(v)
	attempt := func(value reflect.Value) {
		v.Set(value.Convert(v.Type()))
		try()
		v.Set(saved)
	}
	attempt(reflect.Zero(v.Type()))
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		attempt(reflect.ValueOf(!v.Bool()))
	case kind == reflect.String:
		attempt(reflect.ValueOf(v.String() + "x"))
	case v.CanInt():
		attempt(reflect.ValueOf(v.Int() + 1))
		attempt(reflect.ValueOf(v.Int() - 1))
	case v.CanUint():
		attempt(reflect.ValueOf(v.Uint() + 1))
	case kind == reflect.Pointer && v.IsNil():
		attempt(reflect.New(v.Type().Elem()))
	case kind == reflect.Pointer:
		mutate(v.Elem(), try)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			mutate(v.Field(i), try)
		}
	case kind == reflect.Slice:
		attempt(reflect.MakeSlice(v.Type(), 0, 0))
		attempt(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		fallthrough
	case kind == reflect.Array:
		for i := range v.Len() {
			mutate(v.Index(i), try)
		}
	case kind == reflect.Map:
		mutateMap(v, try)
		v.Set(saved)
	default:
		panic("cannot change a " + v.Type().String())
	}
}

func mutateMap(v reflect.Value, try func()) {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for _, key := range v.MapKeys() {
		entry := reflect.New(v.Type().Elem()).Elem()
		entry.Set(v.MapIndex(key))
		mutate(entry, func() { v.SetMapIndex(key, entry); try() })
		v.SetMapIndex(key, reflect.Value{})
		try()
		v.SetMapIndex(key, entry)
	}
	extra := reflect.ValueOf("extra").Convert(v.Type().Key())
	v.SetMapIndex(extra, reflect.Zero(v.Type().Elem()))
	try()
	v.SetMapIndex(extra, reflect.Value{})
}
