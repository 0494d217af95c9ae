package engine

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/engine/enginetest"
)

// homeWithContext returns a home whose docker command uses a context at host.
func homeWithContext(t *testing.T, host string) string {
	t.Helper()
	home := t.TempDir()
	meta := fmt.Sprintf("%s/.docker/contexts/meta/%x", home, sha256.Sum256([]byte("work")))
	if err := os.MkdirAll(meta, 0o700); err != nil {
		t.Fatal(err)
	}
	for path, content := range map[string]string{
		home + "/.docker/config.json": `{"auths":{},"currentContext":"work"}`,
		meta + "/meta.json":           `{"Name":"work","Endpoints":{"docker":{"Host":"` + host + `"}}}`,
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return home
}

type env map[string]string

func (e env) get(name string) string { return e[name] }

func TestFind(t *testing.T) {
	a, b, usual := enginetest.Serve(t, http.NotFound), enginetest.Serve(t, http.NotFound), enginetest.Serve(t, http.NotFound)
	absent := filepath.Join(t.TempDir(), "absent")
	dead := filepath.Join(t.TempDir(), "dead")
	if err := os.WriteFile(dead, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	working := []string{absent, dead, strings.TrimPrefix(usual, scheme)}
	for name, c := range map[string]struct {
		configured string
		env        env
		usual      []string
		want       string // an address, or words of the error
	}{
		"the setting first":          {a, env{"DOCKER_HOST": b}, working, a},
		"then DOCKER_HOST":           {"", env{"DOCKER_HOST": b, "HOME": homeWithContext(t, a)}, working, b},
		"then the context":           {"", env{"HOME": homeWithContext(t, a)}, working, a},
		"then the first live socket": {"", env{"HOME": homeWithContext(t, a), "DOCKER_CONTEXT": "default"}, working, usual},
		"a remote context is passed": {"", env{"HOME": homeWithContext(t, "ssh://far")}, working, usual},
		"and named if nothing is": {
			"", env{"HOME": homeWithContext(t, "ssh://far")}, nil, `context "work" does not name a local socket`,
		},
		"a choice has no fallback":    {"", env{"DOCKER_HOST": scheme + absent}, working, "DOCKER_HOST: there is no socket"},
		"only Unix sockets":           {"tcp://far:2375", nil, working, "proxy.docker_host does not name a local socket"},
		"a stopped engine is named":   {"", nil, []string{absent, dead}, "no engine answers at " + dead},
		"no engine says what to do":   {"", nil, []string{absent}, "install and start Docker"},
		"an unknown context is named": {"", env{"HOME": t.TempDir(), "DOCKER_CONTEXT": "lost"}, nil, "docker context ls"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := find(c.configured, c.env.get, c.usual)
			if got != c.want && (err == nil || strings.HasPrefix(c.want, scheme) || !strings.Contains(err.Error(), c.want)) {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}

func TestSocketsCoverTheUsersOwn(t *testing.T) {
	home := homeWithContext(t, "unix:///srv/context.sock")
	got := sockets(env{"HOME": home, "XDG_RUNTIME_DIR": "/run/user/7", "DOCKER_HOST": "unix:///srv//env.sock"}.get)
	for _, want := range []string{
		"/run/docker.sock", "/run/containerd/containerd.sock", "/run/user/7/docker.sock", "/run/user/7/podman/podman.sock",
		home + "/.docker/run/docker.sock", "/srv/context.sock", "/srv/env.sock",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%s is missing from %q", want, got)
		}
	}
	for _, path := range sockets(env{"XDG_RUNTIME_DIR": "run"}.get) {
		if !filepath.IsAbs(path) {
			t.Errorf("%s is relative", path)
		}
	}
}
