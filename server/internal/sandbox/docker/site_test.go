package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/client"

	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/proxy"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// scriptGuest idles as PID 1, and its relay is a shell.
var scriptGuest = []byte("#!/bin/sh\nif [ \"$1\" = relay ]; then exec sh; fi\nexec sleep 600\n")

// site is one installation: the real proxy, in front of the real engine.
type site struct {
	*Docker
	t         *testing.T
	proxy     proxy.Options
	stopProxy func()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func newSite(t *testing.T, link string, change func(*proxy.Options)) *site {
	host := os.Getenv("DOCKER_HOST")
	if host == "" {
		t.Fatal(`these tests need an engine: run "make test", or set DOCKER_HOST=$(make -s engine)`)
	}
	dataDir := filepath.Join(t.TempDir(), "data")
	s := &site{t: t, proxy: proxy.Options{
		DockerHost: host, ServerUID: os.Getuid(), MaxContainers: 3, Guest: scriptGuest, Log: slog.New(slog.DiscardHandler),
		Policy: spec.Policy{
			DataDir: dataDir, Image: "carrel-sandbox:latest", UID: cmp.Or(os.Getuid(), 1000), GID: cmp.Or(os.Getgid(), 1000),
			MaxMemory: 1 << 30, CPUs: 1000, CPUShares: 512, PIDs: 64, // more processors than the host has
		},
	}}
	if change != nil {
		change(&s.proxy)
	}
	var err error
	socket := filepath.Join(dataDir, "run", "proxy.sock")
	s.Docker, err = NewDocker(Options{ProxySocket: socket, Policy: s.proxy.Policy, Guest: scriptGuest, Link: link})
	check(t, err)
	s.startProxy()
	t.Cleanup(func() {
		defer s.stopProxy()
		ids, err := s.List(context.Background())
		check(t, err)
		for _, id := range ids {
			check(t, s.Remove(context.Background(), id))
		}
	})
	return s
}

func (s *site) startProxy() {
	proxy, err := proxy.New(s.proxy)
	check(s.t, err)
	listener, err := proxy.Listen(s.socket)
	check(s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := proxy.Serve(ctx, listener); err != nil {
			s.t.Error(err)
		}
	})
	s.stopProxy = func() { cancel(); serving.Wait() }
}

const testProject = "project000000001"

func (s *site) request() sandbox.Spec {
	return sandbox.Spec{
		Role: role.Sandbox,
		ID:   strings.ToLower(rand.Text()[:16]), ProjectID: testProject,
		Workspace: store.WorkspaceRef(spec.ProjectDir(s.policy.DataDir, testProject)), Memory: spec.MinMemory,
	}
}

func (s *site) run(req sandbox.Spec) sandbox.Container {
	s.t.Helper()
	made, err := s.Create(s.t.Context(), req)
	check(s.t, err)
	check(s.t, s.Start(s.t.Context(), made.ID))
	return made
}

// sh returns what a script prints in a container.
func (s *site) sh(id, script string) string {
	s.t.Helper()
	conn, err := s.relay(s.t.Context(), id)
	check(s.t, err)
	defer conn.Close()
	check(s.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, "{ "+script+"\n} 2>&1; exit\n")
	check(s.t, err)
	output, err := io.ReadAll(conn)
	check(s.t, err)
	return strings.TrimSpace(string(output))
}

// api gives the client library's whole interface, through the proxy.
func (s *site) api(use func(ctx context.Context, api *client.Client)) {
	s.t.Helper()
	check(s.t, s.call(s.t.Context(), func(ctx context.Context, api *client.Client) error {
		use(ctx, api)
		return nil
	}))
}
