package proxy

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

var execID = strings.Repeat("e", 64)

func relayExec(containerID string) string {
	return `{"ContainerID":"` + containerID + `","ProcessConfig":{"entrypoint":"/usr/local/bin/carrel","arguments":["relay"]}}`
}

func TestTheEngineGetsTheProxysOwnBytes(t *testing.T) {
	r := newFixture(t)
	// The same JSON, in another order and spelling.
	var tree map[string]json.RawMessage
	r.ok(json.Unmarshal([]byte(encode(r.spec(r.params(1)))), &tree))
	body := strings.Replace(string(must(json.MarshalIndent(tree, " ", "\t"))), `"Image"`, `"\u0049mage"`, 1)
	r.want(r.do("POST /v1.44/containers/create", body, "X-Registry-Auth: x", "User-Agent: x", "Content-Type: text/x", "Upgrade: h2c"),
		http.StatusCreated, "")

	want := r.spec(r.params(1))
	want.Image, want.Labels[ownerLabel] = imageID, r.proxy.installation
	want.Labels[fingerprintLabel] = must(r.proxy.fingerprint(r.params(1), imageID))
	got := r.engine.writes()
	if len(got) != 1 || got[0].body != encode(want) {
		t.Fatalf("the engine heard %v, want %s", got, encode(want))
	}
	if line := "POST /v1.44/containers/create?name=carrel-" + r.proxy.installation[:8] + "-" + r.params(1).ID; got[0].line != line {
		t.Errorf("the engine heard %s, want %s", got[0].line, line)
	}
	own := http.Header{
		"User-Agent": {"carrel-socket-proxy"}, "Content-Type": {"application/json"}, "Content-Length": {fmt.Sprint(len(got[0].body))},
	}
	if !maps.EqualFunc(got[0].header, own, slices.Equal) {
		t.Errorf("the engine heard the headers %v", got[0].header)
	}
	log := r.log.String()
	if !strings.Contains(log, "level=INFO") || !strings.Contains(log, "verdict=allowed") || !strings.Contains(log, "equals the spec") {
		t.Errorf("logged %q", log)
	}
}

func TestEveryRouteChecksTheOwner(t *testing.T) {
	r := newFixture(t)
	own := r.mustCreate(r.params(1))
	unlabelled, neighbour, namesake := strings.Repeat("a", 64), strings.Repeat("b", 64), strings.Repeat("c", 64)
	r.engine.reply("/containers/"+unlabelled+"/json", `{"Id":"`+unlabelled+`"}`)
	r.engine.reply("/containers/"+neighbour+"/json", `{"Id":"`+neighbour+`","Config":{"Labels":{"carrel.installation":"other"}}}`)
	r.engine.reply("/containers/"+namesake+"/json", r.do("GET /containers/"+own+"/json", "").body)
	r.engine.drain()
	bodies := map[string]string{
		"/containers/{container}/exec": encode(spec.Relay()),
		"/exec/{exec}/start":           encode(container.ExecStartOptions{}),
	}
	for _, route := range routes {
		if !strings.Contains(route.path, "{") {
			continue
		}
		for _, id := range []string{unlabelled, neighbour, namesake} {
			r.engine.reply("/exec/"+execID+"/json", relayExec(id))
			path := strings.NewReplacer("{container}", id, "{exec}", execID).Replace(route.path)
			r.want(r.do(route.method+" /v1.41"+path, bodies[route.path]), http.StatusForbidden, "does not belong")
		}
	}
	for _, heard := range r.engine.drain() {
		if strings.Contains(heard.line, "/v1.41") || !strings.HasPrefix(heard.line, "GET ") {
			t.Errorf("the engine heard %s", heard.line)
		}
	}
	r.want(r.do("GET /containers/"+strings.Repeat("d", 64)+"/json", ""), http.StatusNotFound, "no such thing")
}

func TestOnlyTheRelayCanBeStarted(t *testing.T) {
	r := newFixture(t)
	relay := relayExec(r.mustCreate(r.params(1)))
	r.engine.drain()
	for _, change := range []string{`["init"]`, `["relay"],"user":"0"`, `["relay"],"privileged":true`, `["relay"],"tty":true`} {
		r.engine.reply("/exec/"+execID+"/json", strings.Replace(relay, `["relay"]`, change, 1))
		r.want(r.do("POST /exec/"+execID+"/start", encode(container.ExecStartOptions{})), http.StatusForbidden, "not the relay")
	}
	if heard := r.engine.writes(); len(heard) > 0 {
		t.Errorf("the engine heard %v", heard)
	}
}

func TestListsCarryTheOwnersFilter(t *testing.T) {
	r, other := newFixture(t), newFixture(t)
	if r.proxy.installation == other.proxy.installation {
		t.Error("two data folders share a label")
	}
	for _, line := range []string{"GET /containers/json?all=1", "GET /v1.51/containers/json"} {
		r.do(line, "")
		target := must(url.Parse(strings.TrimPrefix(r.engine.drain()[0].line, "GET ")))
		var filters map[string]map[string]bool
		r.ok(json.Unmarshal([]byte(target.Query().Get("filters")), &filters))
		if !maps.Equal(filters["label"], map[string]bool{ownerLabel + "=" + r.proxy.installation: true}) {
			t.Errorf("%s became %s", line, target)
		}
	}
	if log := r.log.String(); strings.Count(log, "level=DEBUG") != 2 || strings.Contains(log, "level=INFO") {
		t.Errorf("logged %q", log)
	}
}

func TestTheCapHoldsUnderConcurrentCreatesAndRestarts(t *testing.T) {
	r := newFixture(t)
	var made atomic.Int32
	var all sync.WaitGroup
	for n := range 30 {
		all.Go(func() {
			if got := r.create(r.params(n)); got.status == http.StatusCreated {
				made.Add(1)
			} else {
				r.want(got, http.StatusForbidden, "cap of 5")
			}
		})
	}
	all.Wait()
	if heard := len(r.engine.writes()); made.Load() != 5 || heard != 5 {
		t.Fatalf("%d were made, and the engine heard %d", made.Load(), heard)
	}
	r.stop()
	r.start()
	r.want(r.create(r.params(99)), http.StatusForbidden, "cap of 5")
	r.want(r.do(fmt.Sprintf("DELETE /containers/%064x?force=1", 1), ""), http.StatusNoContent, "")
	r.mustCreate(r.params(99))
}

func TestCreateFailsClosed(t *testing.T) {
	for name, c := range map[string]struct {
		path, reply string
		status      int
		reason      string
	}{
		"no image":   {"/images/allowed:latest/json", "", http.StatusNotFound, "carrel image build"},
		"a volume":   {"/images/allowed:latest/json", `{"Id":"x","Config":{"Volumes":{"/data":{}}}}`, http.StatusForbidden, "VOLUME"},
		"no seccomp": {"/info", strings.Replace(goodInfo, "builtin", "unconfined", 1), http.StatusForbidden, "seccomp"},
		"bad info":   {"/info", "<html>", http.StatusBadGateway, "unreadable"},
		"bad list":   {"/containers/json", "{", http.StatusBadGateway, "unreadable"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.engine.reply(c.path, c.reply)
			r.want(r.create(r.params(1)), c.status, c.reason)
			if heard := r.engine.writes(); len(heard) > 0 {
				t.Errorf("the engine heard %v", heard)
			}
		})
	}
}

func TestAContainerWithADiscardedLimitIsRemoved(t *testing.T) {
	r := newFixture(t)
	r.engine.with(func() {
		r.engine.warnings = []string{"Your kernel does not support BPS Block I/O write limit. Limit discarded."}
	})
	r.want(r.create(r.params(1)), http.StatusForbidden, "Limit discarded")
	if left := r.do("GET /containers/json?all=1", "").body; left != "[]" {
		t.Errorf("left %s", left)
	}
	if _, err := os.Lstat(spec.LinkDir(r.options.Policy.DataDir, r.params(1).ID)); err == nil {
		t.Error("the link folder is left")
	}
}

func TestTheProxyAnswersWhileTheEngineIsDown(t *testing.T) {
	r := unstarted(t)
	r.ok(os.Remove(r.engine.socket))
	r.start()
	r.want(r.do("GET /_ping", ""), http.StatusServiceUnavailable, "the Docker engine does not answer")
	r.want(r.create(r.params(1)), http.StatusServiceUnavailable, "start it")
	r.engine = newFakeEngine(t, r.engine.socket)
	r.mustCreate(r.params(1))
}

func TestPingOffersNoVersionThatIsRefused(t *testing.T) {
	r := newFixture(t)
	for engine, want := range map[string]string{"1.41": "1.41", "1.51": "1.51", "1.53": "1.51", "1.100": "1.51"} {
		r.engine.handle("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", engine) })
		if got := r.do("HEAD /_ping", "").header.Get("Api-Version"); got != want {
			t.Errorf("an engine with %s is offered as %s, want %s", engine, got, want)
		}
	}
}

func TestStreamsFlowAndEndWithTheirClient(t *testing.T) {
	r := newFixture(t)
	id := r.mustCreate(r.params(1))
	for _, line := range []string{"GET /containers/" + id + "/stats", "POST /containers/" + id + "/wait"} {
		next, ended := make(chan string), make(chan struct{})
		r.engine.handle(strings.Fields(line)[1], func(w http.ResponseWriter, req *http.Request) {
			defer close(ended)
			out := flusher{w}
			fmt.Fprint(out, "")
			fmt.Fprint(out, <-next)
			<-req.Context().Done()
		})
		reply, conn, _ := r.open(line, "") //nolint:bodyclose // the connection is closed
		next <- "one\n"
		if got := must(bufio.NewReader(reply.Body).ReadString('\n')); got != "one\n" {
			t.Errorf("%s: read %q", line, got)
		}
		conn.Close()
		<-ended
	}
}

func TestCallsInProgressAreCapped(t *testing.T) {
	r := newFixture(t)
	r.engine.handle("/containers/json", func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(flusher{w}, "")
		<-req.Context().Done()
	})
	for range cap(r.proxy.calls) {
		r.open("GET /containers/json", "") //nolint:bodyclose // the connection is closed
	}
	r.want(r.do("GET /info", ""), http.StatusServiceUnavailable, "276 calls in progress")
}

func TestExecIsJoinedOnlyAfterAnUpgrade(t *testing.T) {
	r := newFixture(t)
	r.engine.reply("/exec/"+execID+"/json", relayExec(r.mustCreate(r.params(1))))
	line, body := "POST /exec/"+execID+"/start", encode(container.ExecStartOptions{})

	// An engine that still speaks HTTP must not be handed the client's bytes.
	r.engine.reply("/exec/"+execID+"/start", "{}")
	r.want(r.do(line, body), http.StatusBadGateway, "answered 200")

	r.engine.handle("/exec/"+execID+"/start", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, upgraded+"hello ")
		_, _ = io.Copy(conn, conn)
		fmt.Fprint(conn, " bye")
	})
	_, conn, output := r.open(line, body) //nolint:bodyclose // the connection is closed
	fmt.Fprint(conn, "echo")
	r.ok(conn.(*net.UnixConn).CloseWrite())
	if got := string(must(io.ReadAll(output))); got != "hello echo bye" {
		t.Errorf("read %q", got)
	}

	_, _, output = r.open(line, body) //nolint:bodyclose // the connection is closed
	r.stop()
	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("a stream outlived the proxy: %v", err)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"proxy.docker_host":    func(o *Options) { o.DockerHost = "docker.sock" },
		"proxy.max_containers": func(o *Options) { o.MaxContainers = 0 },
		"proxy.server_uid":     func(o *Options) { o.ServerUID = -1 },
		"guest":                func(o *Options) { o.Guest = nil },
		"sandbox.uid":          func(o *Options) { o.Policy.UID = 0 },
	} {
		options := unstarted(t).options
		change(&options)
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}
