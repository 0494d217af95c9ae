// Package engine finds the Docker engine on this machine.
package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/client"
)

const scheme = "unix://"

// Find returns the unix:// address of an engine whose socket this user can
// open. An address that is configured, or in DOCKER_HOST, is the only one
// tried. Otherwise the docker command's context comes first, then the usual
// sockets.
func Find(configured string) (dockerHost string, err error) {
	return find(configured, os.Getenv, dockerSockets(os.Getenv))
}

// Connect returns a client of the engine that Find picks.
func Connect(configured string) (*client.Client, error) {
	host, err := Find(configured)
	if err != nil {
		return nil, err
	}
	return client.NewClientWithOpts(client.WithHost(host), client.WithAPIVersionNegotiation())
}

func find(configured string, getenv func(string) string, usual []string) (string, error) {
	if configured != "" {
		return checkChosen(configured, "proxy.docker_host")
	}
	if host := getenv("DOCKER_HOST"); host != "" {
		return checkChosen(host, "DOCKER_HOST")
	}
	var reasons []error
	name, host, err := currentContext(getenv)
	if err == nil && host != "" {
		if _, err = checkChosen(host, fmt.Sprintf("the Docker context %q", name)); err == nil {
			return host, nil
		}
	}
	if err != nil {
		reasons = append(reasons, err)
	}
	for _, socket := range usual {
		err := probe(socket)
		if err == nil {
			return scheme + socket, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			reasons = append(reasons, explain(socket, err))
		}
	}
	if len(reasons) > 0 {
		return "", fmt.Errorf("found no Docker engine to use: %w", errors.Join(reasons...))
	}
	return "", errors.New(`found no Docker engine: install and start Docker, or set DOCKER_HOST to its unix:// socket; ` +
		`in a checkout of Carrel, "make engine" sets one up`)
}

// checkChosen checks an address that the user chose. source names the setting, for error messages.
func checkChosen(host, source string) (string, error) {
	socket, ok := strings.CutPrefix(host, scheme)
	if !ok || !filepath.IsAbs(socket) {
		return "", fmt.Errorf("%s does not name a local socket, and sandboxes mount this machine's folders: "+
			"use an address like unix:///var/run/docker.sock", source)
	}
	if err := probe(socket); err != nil {
		return "", fmt.Errorf("%s: %w", source, explain(socket, err))
	}
	return host, nil
}

func probe(socket string) error {
	conn, err := net.DialTimeout("unix", socket, 2*time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}

func explain(socket string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf(`this user may not open %s: use sudo, or on your own machine run "sudo usermod -aG docker $USER" `+
			`and log in again. Never add the account of "carrel serve" to that group`, socket)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no socket at %s: start Docker, or correct the address", socket)
	default:
		return fmt.Errorf("no engine answers at %s: start Docker (%w)", socket, err)
	}
}

// Sockets returns every path at which a container engine is known to listen,
// whether or not one does. Whoever reaches one of them can leave a sandbox.
func Sockets() []string { return sockets(os.Getenv) }

func sockets(getenv func(string) string) []string {
	paths := append(dockerSockets(getenv),
		"/run/docker.sock",
		"/run/docker/containerd/containerd.sock",
		"/run/carrel-dev/exec/containerd/containerd.sock",
		"/run/containerd/containerd.sock",
		"/run/k3s/containerd/containerd.sock",
		"/run/buildkit/buildkitd.sock",
		"/run/crio/crio.sock",
		"/run/podman/podman.sock",
		"/var/snap/microk8s/common/run/containerd.sock",
	)
	paths = append(paths, joinAll(runtimeDir(getenv), "podman/podman.sock", "containerd/containerd.sock")...)
	paths = append(paths, joinAll(getenv("HOME"),
		".colima/default/docker.sock",
		".orbstack/run/docker.sock",
		".rd/docker.sock",
		".local/share/containers/podman/machine/podman.sock",
		"Library/Containers/com.docker.docker/Data/docker.raw.sock",
	)...)
	_, contextHost, _ := currentContext(getenv) // an unreadable context names no socket
	for _, host := range []string{getenv("DOCKER_HOST"), getenv("CONTAINER_HOST"), contextHost} {
		if socket, ok := strings.CutPrefix(host, scheme); ok && filepath.IsAbs(socket) {
			paths = append(paths, filepath.Clean(socket))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// dockerSockets lists the sockets that Find tries: the system's engine, a
// rootless one, Docker Desktop, and the one that "make engine" starts.
func dockerSockets(getenv func(string) string) []string {
	return slices.Concat(
		[]string{"/var/run/docker.sock"},
		joinAll(runtimeDir(getenv), "docker.sock"),
		joinAll(getenv("HOME"), ".docker/run/docker.sock", ".docker/desktop/docker.sock"),
		[]string{"/run/carrel-dev/docker.sock"},
	)
}

func runtimeDir(getenv func(string) string) string {
	if dir := getenv("XDG_RUNTIME_DIR"); dir != "" {
		return dir
	}
	return fmt.Sprintf("/run/user/%d", os.Getuid())
}

// joinAll joins each name to dir. If dir is not absolute it returns nil, never paths in the current folder.
func joinAll(dir string, names ...string) []string {
	if !filepath.IsAbs(dir) {
		return nil
	}
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = filepath.Join(dir, name)
	}
	return paths
}
