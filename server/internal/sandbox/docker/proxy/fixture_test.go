package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
)

var testGuest = []byte("a guest")

// fixture is the real proxy in front of a fake engine.
type fixture struct {
	*testing.T
	options Options
	engine  *fakeEngine
	proxy   *Proxy
	root    string // holds the data folder, the engine's folder and projects
	socket  string
	log     lockedBuffer
	stop    func()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *fixture) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// unstarted returns a fixture whose options can still be changed.
func unstarted(t *testing.T) *fixture {
	r := &fixture{T: t, root: must(filepath.EvalSymlinks(t.TempDir()))}
	r.engine = newFakeEngine(t, filepath.Join(r.folder("engine"), "docker.sock"))
	r.options = Options{
		Policy: spec.Policy{
			DataDir: filepath.Join(r.root, "data"), Image: "allowed:latest",
			UID: cmp.Or(os.Getuid(), 1000), GID: cmp.Or(os.Getgid(), 1000),
			MaxMemory: 2 << 30, CPUs: 2, CPUShares: 512, PIDs: 512,
		},
		DockerHost: "unix://" + r.engine.socket, ServerUID: os.Getuid(), MaxContainers: 5, Guest: testGuest,
		AllowFolder: func(path string) bool { return !strings.Contains(path, "unlisted") },
		Log:         slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	r.socket = filepath.Join(r.root, "data", "run", "proxy.sock")
	return r
}

func newFixture(t *testing.T) *fixture { return unstarted(t).start() }

func (r *fixture) start() *fixture {
	r.proxy = must(New(r.options))
	proxy, listener := r.proxy, must(r.proxy.Listen(r.socket))
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- proxy.Serve(ctx, listener) }()
	r.stop = sync.OnceFunc(func() { cancel(); r.ok(<-served) })
	r.Cleanup(r.stop)
	return r
}

func (r *fixture) folder(name string) string {
	path := filepath.Join(r.root, name)
	r.ok(os.MkdirAll(path, 0o755))
	return path
}

func (r *fixture) params(n int) spec.Params {
	project := fmt.Sprintf("project%09d", n)
	return spec.Params{
		Role: role.Sandbox, ID: fmt.Sprintf("sandbox%09d", n), ProjectID: project,
		Workspace: spec.ProjectDir(r.options.Policy.DataDir, project),
		Link:      spec.LinkBySocket, Guest: spec.GuestHash(testGuest), Memory: 1 << 30,
	}
}

func (r *fixture) paramsOn(n int, workspace string) spec.Params {
	params := r.params(n)
	params.Workspace = workspace
	return params
}

func (r *fixture) spec(params spec.Params) container.CreateRequest {
	return must(r.options.Policy.Build(params))
}

func encode(value any) string { return string(must(json.Marshal(value))) }

// open sends a request line exactly as given, and returns the reply once its headers have arrived.
func (r *fixture) open(line, body string, headers ...string) (*http.Response, net.Conn, *bufio.Reader) {
	conn := must(unixsock.Dial(r.Context(), r.socket))
	r.Cleanup(func() { conn.Close() })
	r.ok(conn.SetDeadline(time.Now().Add(time.Minute)))
	head := append([]string{line + " HTTP/1.1", "Host: docker", fmt.Sprint("Content-Length: ", len(body))}, headers...)
	_, _ = io.WriteString(conn, strings.Join(head, "\r\n")+"\r\n\r\n"+body) // a refusal may come first
	reader := bufio.NewReader(conn)
	method, _, _ := strings.Cut(line, " ")
	return must(http.ReadResponse(reader, &http.Request{Method: method})), conn, reader
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (r *fixture) do(line, body string, headers ...string) answer {
	reply, conn, _ := r.open(line, body, headers...) //nolint:bodyclose // the connection is closed
	defer conn.Close()
	return answer{reply.StatusCode, reply.Header, string(must(io.ReadAll(reply.Body)))}
}

func (r *fixture) create(params spec.Params) answer {
	return r.do("POST /v1.41/containers/create", encode(r.spec(params)))
}

func (r *fixture) mustCreate(params spec.Params) string {
	r.Helper()
	got := r.create(params)
	r.want(got, http.StatusCreated, "")
	var created container.CreateResponse
	r.ok(json.Unmarshal([]byte(got.body), &created))
	return created.ID
}

// want checks the status and, for an error, the reason in Docker's format.
func (r *fixture) want(got answer, status int, reason string) {
	r.Helper()
	var body struct{ Message string }
	if status >= http.StatusBadRequest && got.header.Get("Content-Type") == "application/json" {
		r.ok(json.Unmarshal([]byte(got.body), &body))
	}
	if got.status != status || !strings.Contains(body.Message, reason) {
		r.Errorf("got %d %s, want %d with %q", got.status, got.body, status, reason)
	}
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// engineRequest is a request as the fake engine received it.
type engineRequest struct {
	line, body string
	header     http.Header
}

// fakeEngine records requests, and keeps just enough state to answer them.
type fakeEngine struct {
	socket string
	server *http.Server

	mu         sync.Mutex
	received   []engineRequest
	made       int
	containers map[string]container.CreateRequest
	// replies holds canned bodies, and handlers overrides, by unversioned path.
	replies  map[string]string
	handlers map[string]http.HandlerFunc
	warnings []string
}

const (
	imageID  = "sha256:1111111111111111111111111111111111111111111111111111111111111111"
	goodInfo = `{"OSType":"linux","MemoryLimit":true,"SwapLimit":true,"PidsLimit":true,"CpuCfsQuota":true,"CpuCfsPeriod":true,
		"CPUShares":true,"DockerRootDir":"/var/lib/docker/100000.200000","SecurityOptions":["name=seccomp,profile=builtin"]}`
)

func newFakeEngine(t *testing.T, socket string) *fakeEngine {
	e := &fakeEngine{
		socket: socket, containers: map[string]container.CreateRequest{}, handlers: map[string]http.HandlerFunc{},
		replies: map[string]string{"/info": goodInfo, "/images/allowed:latest/json": `{"Id":"` + imageID + `"}`},
	}
	e.server = &http.Server{Handler: e}
	listener := must(unixsock.Listen(socket, 0o600))
	go func() { _ = e.server.Serve(listener) }()
	t.Cleanup(func() { e.server.Close() })
	return e
}

func (e *fakeEngine) with(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
}

func (e *fakeEngine) reply(path, body string) { e.with(func() { e.replies[path] = body }) }

func (e *fakeEngine) handle(path string, h http.HandlerFunc) { e.with(func() { e.handlers[path] = h }) }

// drain returns the requests received since the last drain.
func (e *fakeEngine) drain() (all []engineRequest) {
	e.with(func() { all, e.received = e.received, nil })
	return all
}

// writes is drain without the GET requests.
func (e *fakeEngine) writes() []engineRequest {
	return slices.DeleteFunc(e.drain(), func(h engineRequest) bool { return strings.HasPrefix(h.line, "GET ") })
}

func (e *fakeEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	path := r.URL.Path
	if match := versioned.FindStringSubmatch(path); match != nil {
		path = match[2]
	}
	var handler http.HandlerFunc
	e.with(func() {
		e.received = append(e.received, engineRequest{r.Method + " " + r.RequestURI, string(body), r.Header})
		handler = e.handlers[path]
		if handler == nil {
			status, reply := e.answer(r.Method, path, body)
			w.WriteHeader(status)
			fmt.Fprint(w, reply)
		}
	})
	if handler != nil {
		handler(w, r)
	}
}

func (e *fakeEngine) answer(method, path string, body []byte) (int, string) {
	id, action, _ := strings.Cut(strings.TrimPrefix(path, "/containers/"), "/")
	found, exists := e.containers[id]
	switch {
	case e.replies[path] != "":
		return http.StatusOK, e.replies[path]
	case id == "create":
		e.made++
		id = fmt.Sprintf("%064x", e.made)
		_ = json.Unmarshal(body, &found)
		e.containers[id] = found
		return http.StatusCreated, encode(container.CreateResponse{ID: id, Warnings: e.warnings})
	case id == "json":
		list := []container.Summary{}
		for id, one := range e.containers {
			list = append(list, container.Summary{ID: id, Labels: one.Labels})
		}
		return http.StatusOK, encode(list)
	case !exists:
		return http.StatusNotFound, `{"message":"no such thing"}`
	case action == "json":
		return http.StatusOK, encode(map[string]any{"Id": id, "Config": found.Config, "HostConfig": found.HostConfig})
	case method == http.MethodDelete:
		delete(e.containers, id)
	}
	return http.StatusNoContent, ""
}
